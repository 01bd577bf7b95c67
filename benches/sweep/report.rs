//! The sweep's results, as text.

use std::{collections::BTreeMap, fmt};

use oplane::Plan;

use crate::cases::Case;

pub const HEADING: &str = "number  x copy        us  case | plan";

/// One timed case.
pub struct Row {
    pub number: usize,
    pub case: Case,
    pub plan: Plan,
    pub seconds: f64,
    /// The time as a multiple of the copy's.
    pub ratio: f64,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, case, plan, seconds, ratio } = self;
        let plan = plan.to_string();
        let kernel = plan.split_once("kernel ").map_or(&*plan, |(_, kernel)| kernel);
        write!(f, "{number:6} {ratio:7.2} {:9.1}  {case} | {kernel}", seconds * 1e6)
    }
}

pub fn print_worst(rows: &mut [Row], count: usize) {
    rows.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
    println!("{HEADING}");
    rows.iter().take(count).for_each(|row| println!("{row}"));
}

/// Prints the geometric mean of the ratios per operator, per direction and overall.
pub fn print_means(title: &str, rows: &[Row]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let (op, backward) = (row.case.op.as_str(), row.case.is_backward());
        let direction = if backward { "backward" } else { "forward" };
        for group in [(u8::from(backward), op), (2, direction), (3, "all")] {
            groups.entry(group).or_default().push(row);
        }
    }
    println!("\n{title:24} cases  x copy  f32 only    worst");
    for ((_, name), rows) in groups {
        let is_f32 = |row: &&&Row| row.case.dtype == "f32" && row.case.out_dtype.is_none();
        let (all, f32_only) = (mean(rows.iter()), mean(rows.iter().filter(is_f32)));
        let worst = rows.iter().map(|row| row.ratio).fold(0.0, f64::max);
        println!("{name:24} {:5} {all:>7} {f32_only:>9} {worst:8.2}", rows.len());
    }
    println!();
}

fn mean<'a>(rows: impl Iterator<Item = &'a &'a Row>) -> String {
    match rows.fold((0.0, 0), |(sum, count), row| (sum + row.ratio.ln(), count + 1)) {
        (_, 0) => "-".into(),
        (sum, count) => format!("{:.2}", (sum / f64::from(count)).exp()),
    }
}
