//! Prints comparisons.

use crate::comparison::Comparison;
use crate::figure::Figure;
use crate::target::Target;

pub fn print(
    subject: &str,
    baseline: &str,
    comparisons: &[Comparison],
    targets: &[(Figure, Target)],
) {
    println!("figure              unit   {subject:>10} {baseline:>10}   ratio  quartiles  target");
    for comparison in comparisons {
        let Comparison { figure, ratio, .. } = comparison;
        println!(
            "{figure:19} {:6} {:10.3} {:10.3} {:7.3}  {:.2}-{:.2}  {}",
            figure.metric.unit(),
            comparison.subject.median,
            comparison.baseline.median,
            ratio.median,
            ratio.lower,
            ratio.upper,
            verdict(comparison, targets),
        );
    }
}

fn verdict(comparison: &Comparison, targets: &[(Figure, Target)]) -> String {
    let entry = targets.iter().find(|entry| entry.0 == comparison.figure);
    entry.map_or("-".into(), |(_, target)| target.verdict(comparison.ratio.median))
}
