//! Scans, by recursive doubling: in each round a rank's partial result covers twice as many ranks.

use super::pieces;
use crate::collective::Result;
use crate::collective::bytes::{Bytes, Spare};
use crate::collective::call::Operator;
use crate::collective::exchange::{Exchange, Part};

pub(in super::super) async fn scan(
    exchange: &mut Exchange<'_>,
    (input, output): (Bytes, Bytes),
    operator: &dyn Operator,
    is_inclusive: bool,
) -> Result<()> {
    let (rank, size, (step, count)) = (exchange.rank, exchange.size, pieces(input.len(), operator));
    for index in 0..count {
        let (own, result) = (input.piece(index, step), output.piece(index, step));
        let partial = if is_inclusive { result } else { exchange.spare(Spare::Own, own.len())? };
        partial.copy_from(own);
        for distance in (0..u32::BITS).map(|round| 1 << round).take_while(|&it| it < size) {
            exchange.share(rank.checked_add(distance).filter(|&it| it < size), partial).await?;
            if let Some(source) = rank.checked_sub(distance) {
                let theirs = exchange.read(source, Part::whole(own.len()), Spare::Left).await?;
                exchange.flush().await?;
                match (is_inclusive, distance) {
                    (true, _) => {}
                    (false, 1) => result.copy_from(theirs),
                    (false, _) => result.combine(theirs, result, operator),
                }
                partial.combine(theirs, partial, operator);
            }
            exchange.end_round().await?;
        }
    }
    Ok(())
}
