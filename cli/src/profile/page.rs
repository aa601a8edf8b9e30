//! A profile as one HTML page, with no script and no link to anything else.

use std::collections::BTreeSet;

use bytelane_status::Ranks;
use bytelane_status::words::{bytes, form, percent, time};

use super::charts;
use super::summary::Summary;

/// Of a table that could have one for each rank or communicator.
const MOST_ROWS: usize = 10;

const LONGEST_BAR: f64 = 110.0;

pub fn render(job: &Summary) -> String {
    let name = escape(&job.program);
    let sections = [
        overview(job),
        times(job),
        waits(job),
        traffic(job),
        collectives(job),
        paths(job),
        advice(job),
    ];
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\"/>\n\
         <meta name=\"viewport\" content=\"width=device-width\"/>\n<title>{name}: a bytelane profile</title>\n\
         <style>\n{}</style>\n</head>\n<body>\n<h1>{name}</h1>\n{}</body>\n</html>\n",
        include_str!("page.css"),
        sections.concat()
    )
}

fn overview(job: &Summary) -> String {
    let (hosts, size) =
        (BTreeSet::from_iter(job.ranks.iter().map(|it| &it.host)).len(), job.size as usize);
    let mut text = format!(
        "{size} {} on {hosts} {} ran for {}.",
        form(size, "rank", "ranks"),
        form(hosts, "host", "hosts"),
        time(job.seconds)
    );
    if job.has_waits {
        text += &format!(
            " Waiting took {} of their time.",
            percent(job.share(job.total(|it| it.waiting)))
        );
    }
    let warn = |ranks: &[u32], text: &str| match Ranks::from_iter(ranks.iter().copied()) {
        ranks if ranks.count() > 0 => paragraph("warning", &text.replace("RANKS", &ranks.named())),
        _ => String::new(),
    };
    paragraph("", &text)
        + &warn(&job.cut_short, "The job ended early for RANKS. The figures go as far as it got.")
        + &warn(&job.missing, "There are no figures from RANKS.")
}

fn times(job: &Summary) -> String {
    let body = match job.has_waits {
        true => charts::time_per_rank(job),
        false => paragraph(
            "warning",
            "Waits were not seen, since the job ran on another PML than bytelane's.",
        ),
    };
    section("Time computing and waiting", &body)
}

fn waits(job: &Summary) -> String {
    if job.calls.is_empty() {
        return String::new();
    }
    let map = charts::heat_map(
        job.size,
        job.waits.iter().map(|it| (it.from, it.to, it.amount)),
        "waited for",
        time,
    );
    let causes =
        job.causes().into_iter().take_while(|it| job.share(it.caused) >= 0.005).take(MOST_ROWS);
    let causes =
        causes.map(|it| ([format!("{} ({})", it.rank, it.host), time(it.caused)], it.caused));
    let calls = job.calls.iter().take(MOST_ROWS).map(|it| {
        let place =
            it.communicator.as_ref().map(|label| format!(" on {label}")).unwrap_or_default();
        ([format!("{}{place}", it.call), time(it.seconds)], it.seconds)
    });
    let tables = table(
        ["Rank", "Made others wait"],
        causes,
        "No rank held up the others more than they held it up.",
    ) + &table(["Call", "Waiting"], calls, "");
    let note = "Times in the tables are sums over ranks. The first is an estimate: a rank that was itself waiting passes the blame on.";
    section("Who made whom wait", &(beside(&map, &tables) + &paragraph("note", note)))
}

fn traffic(job: &Summary) -> String {
    let amounts = job.traffic.iter().map(|it| (it.from, it.to, it.amount as f64));
    let map = match job.traffic.is_empty() {
        true => paragraph("note", "No bytes went by message."),
        false => charts::heat_map(job.size, amounts, "sent to", |amount| bytes(amount as u64)),
    };
    let sizes = job.sizes.iter().map(|it| {
        (
            [bytes(it.up_to), bytes(it.messages.bytes), it.messages.count.to_string()],
            it.messages.count as f64,
        )
    });
    let sizes = table(["Size up to", "Bytes", "Messages"], sizes, "No tagged message was sent.");
    let note = "Collectives within a host pass most of their bytes through shared memory, which is not counted here.";
    section("Bytes and message sizes", &(beside(&map, &sizes) + &paragraph("note", note)))
}

fn collectives(job: &Summary) -> String {
    let rows = job.collectives.iter().map(|(name, tally)| {
        let waiting =
            job.calls.iter().filter(|it| it.call == *name).fold(0.0, |sum, it| sum + it.seconds);
        ([name.clone(), tally.count.to_string(), bytes(tally.bytes), time(waiting)], waiting)
    });
    section(
        "Collectives",
        &table(
            ["Collective", "Calls by all ranks", "Bytes given", "Waiting"],
            rows,
            "None ran in bytelane.",
        ),
    )
}

fn paths(job: &Summary) -> String {
    let rows = job.paths.iter().take(2 * MOST_ROWS);
    let rows = rows.map(|it| {
        (
            [it.path.clone(), it.pairs.to_string(), it.fallbacks.to_string(), bytes(it.bytes)],
            it.bytes as f64,
        )
    });
    let note = "A fallback is a transfer that was staged, or emulated with messages.";
    section(
        "Paths and fallbacks",
        &(table(["Path", "Pairs", "Fallbacks", "Bytes"], rows, "No rank met another.")
            + &paragraph("note", note)),
    )
}

fn advice(job: &Summary) -> String {
    let mark = |(at, part): (usize, &str)| {
        if at % 2 == 1 { format!("<code>{}</code>", escape(part)) } else { escape(part) }
    };
    let item = |text: &String| {
        format!("<li>{}</li>\n", String::from_iter((0..).zip(text.split('`')).map(mark)))
    };
    let items = String::from_iter(job.advice.iter().map(item));
    let body = if items.is_empty() {
        paragraph("", "The figures suggest no change.")
    } else {
        format!("<ul>\n{items}</ul>\n")
    };
    section("Advice", &body)
}

fn section(title: &str, body: &str) -> String {
    format!("<h2>{title}</h2>\n{body}")
}

fn beside(picture: &str, tables: &str) -> String {
    format!("<div class=\"beside\">\n{picture}<div>\n{tables}</div>\n</div>\n")
}

fn paragraph(class: &str, text: &str) -> String {
    format!("<p class=\"{class}\">{}</p>\n", escape(text))
}

/// Each row ends in a bar for its amount.
fn table<const N: usize>(
    heads: [&str; N],
    rows: impl Iterator<Item = ([String; N], f64)>,
    if_empty: &str,
) -> String {
    let rows = Vec::from_iter(rows);
    let Some(most) = rows.iter().map(|row| row.1.max(f64::MIN_POSITIVE)).reduce(f64::max) else {
        return paragraph("note", if_empty);
    };
    let row = |(cells, amount): &([String; N], f64)| {
        let (cells, width) = (
            cells.each_ref().map(|cell| format!("<td>{}</td>", escape(cell))),
            amount / most * LONGEST_BAR,
        );
        format!(
            "<tr>{}<td><span class=\"bar\" style=\"width: {width:.0}px\"></span></td></tr>\n",
            cells.concat()
        )
    };
    let heads = heads.map(|head| format!("<th>{head}</th>")).concat();
    format!("<table>\n<tr>{heads}</tr>\n{}</table>\n", String::from_iter(rows.iter().map(row)))
}

fn escape(text: &str) -> String {
    quick_xml::escape::escape(text.replace(char::is_control, " ")).into()
}
