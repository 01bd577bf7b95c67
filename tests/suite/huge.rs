//! More than 2^32 elements. Each test needs up to 9 GB, so run them one at a time:
//! `cargo test --release --test suite -- --ignored --test-threads 1`.

#![cfg(target_pointer_width = "64")]

use oplane::{AvgPool, Pad, PadMode, Result, Tensor, View};

const ROWS: usize = 65_539;
const COLUMNS: usize = 65_543;
const _: () = assert!(ROWS * COLUMNS > 1 << 32);

/// The period is prime, so an offset that wraps at 2^32 reads another value.
fn element(flat: usize) -> u8 {
    (flat % 251) as u8
}

fn input() -> Vec<u8> {
    (0..ROWS * COLUMNS).map(element).collect()
}

/// Checks every element of a tensor against `expected` of its row and column.
#[track_caller]
fn check(y: Tensor<u8>, shape: &[usize], expected: impl Fn(usize, usize) -> u8) {
    assert_eq!(y.shape(), shape);
    for (row, found) in y.as_slice().chunks(shape[shape.len() - 1]).enumerate() {
        let wrong = (0..found.len()).find(|&column| found[column] != expected(row, column));
        assert_eq!(wrong, None, "in row {row}");
    }
}

#[test]
#[ignore = "needs 9 GB"]
fn pad() -> Result<()> {
    let op = Pad::new([(1, 1), (2, 2)]).mode(PadMode::Wrap);
    let y = oplane::pad(View::new(&input(), [ROWS, COLUMNS])?, &op)?;
    check(y, &[ROWS + 2, COLUMNS + 4], |row, column| {
        element((row + ROWS - 1) % ROWS * COLUMNS + (column + COLUMNS - 2) % COLUMNS)
    });
    Ok(())
}

#[test]
#[ignore = "needs 9 GB"]
fn concat() -> Result<()> {
    let x = input();
    let (front, back) = View::new(&x, [x.len()])?.split_at(0, 7)?;
    check(oplane::concat(&[back, front], 0)?, &[x.len()], |_, flat| element((flat + 7) % x.len()));
    Ok(())
}

#[test]
#[ignore = "needs 9 GB"]
fn avg_pool() -> Result<()> {
    let x = input();
    let image = View::new(&x, [1, 1, ROWS, COLUMNS])?;
    check(
        oplane::avg_pool(&image, &AvgPool::new([2, 1]))?,
        &[1, 1, ROWS - 1, COLUMNS],
        |row, column| {
            let [above, below] =
                [row, row + 1].map(|row| u16::from(element(row * COLUMNS + column)));
            (above + below).div_ceil(2) as u8
        },
    );
    // The mean of 0..251.
    check(oplane::avg_pool(&image, &AvgPool::global())?, &[1; 4], |_, _| 125);
    Ok(())
}

#[test]
#[ignore = "needs 9 GB"]
fn mul() -> Result<()> {
    let x = input();
    let (a, b) = (View::new(&x, [ROWS, COLUMNS])?, View::new(&x[..ROWS], [ROWS, 1])?);
    check(oplane::mul(a, b)?, &[ROWS, COLUMNS], |row, column| {
        element(row * COLUMNS + column).wrapping_mul(element(row))
    });
    Ok(())
}

#[test]
#[ignore = "needs 9 GB"]
fn transpose() -> Result<()> {
    let y = oplane::transpose(View::new(&input(), [ROWS, COLUMNS])?, [1, 0])?;
    check(y, &[COLUMNS, ROWS], |row, column| element(column * COLUMNS + row));
    Ok(())
}
