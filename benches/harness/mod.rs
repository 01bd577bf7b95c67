//! Criterion, set up for hundreds of benchmarks, and a way to read its figures back.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode};

pub type Group<'a> = BenchmarkGroup<'a, WallTime>;

pub struct Harness {
    criterion: Criterion,
    directory: PathBuf,
    start: SystemTime,
}

impl Harness {
    /// Short measurements, which criterion's own options override.
    pub fn from_args(name: &str) -> Self {
        let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("../criterion").join(name);
        let criterion = Criterion::default()
            .warm_up_time(Duration::from_millis(50))
            .measurement_time(Duration::from_millis(200))
            .sample_size(10)
            .nresamples(2000)
            .output_directory(&directory)
            .configure_from_args();
        Self { criterion, directory, start: SystemTime::now() }
    }

    pub fn group(&mut self, name: &str) -> Group<'_> {
        let mut group = self.criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat);
        group
    }

    /// The median time of `group/case/entrant`, if this run has measured it.
    pub fn nanoseconds(&self, case: &str, entrant: &str) -> Option<f64> {
        let path = self.directory.join(case).join(entrant).join("new/estimates.json");
        if path.metadata().ok()?.modified().ok()? < self.start {
            return None;
        }
        let estimates: serde_json::Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        estimates["median"]["point_estimate"].as_f64()
    }
}

/// Prints the geometric mean and the range of `ratios`, if there are any.
pub fn summarise(title: &str, ratios: impl Iterator<Item = f64>) {
    let mut ratios: Vec<_> = ratios.collect();
    ratios.sort_by(f64::total_cmp);
    if let (Some(least), Some(most), count) = (ratios.first(), ratios.last(), ratios.len()) {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / count as f64).exp();
        println!("{title:40} {mean:8.2}  ({least:.2} to {most:.2}, {count} cases)");
    }
}
