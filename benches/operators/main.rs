//! Criterion groups per operator: each workload on every tier, beside a copy and the reference.

#[path = "../cases/mod.rs"]
mod cases;
mod chain;
#[path = "../harness/mod.rs"]
mod harness;
mod tiny;

use cases::{Case, Result, Workload};
use criterion::{BenchmarkId, Throughput};
use harness::{Harness, summarise};
use oplane::{Context, Tier};

/// The reference needs seconds per call on larger cases, and criterion makes at least eleven calls.
const REFERENCE_BYTES: usize = 4 << 20;

fn main() -> Result<()> {
    let mut cases =
        [cases::parse(cases::MAIN)?, cases::parse(cases::MORE)?, cases::others()?].concat();
    cases.sort_by(|a, b| a.op.cmp(&b.op));
    let operators: Vec<_> = cases.chunk_by(|a, b| a.op == b.op).collect();
    let allowed = Context::new().tier()?;
    let tiers: Vec<_> = Tier::available().iter().copied().filter(|&tier| tier <= allowed).collect();

    let mut harness = Harness::from_args("operators");
    tiny::measure(&mut harness)?;
    chain::measure(&mut harness)?;
    for cases in &operators {
        measure(&mut harness, cases, &tiers)?;
    }
    for tier in tiers.iter().map(Tier::to_string) {
        for cases in &operators {
            let ratios = cases.iter().map(Case::id).filter_map(|case| {
                Some(harness.nanoseconds(&case, &tier)? / harness.nanoseconds(&case, "copy")?)
            });
            summarise(&format!("{}: {tier} / copy", cases[0].op), ratios);
        }
    }
    Ok(())
}

fn measure(harness: &mut Harness, cases: &[Case], tiers: &[Tier]) -> Result<()> {
    let mut group = harness.group(&cases[0].op);
    for case in cases {
        let mut workload = Workload::new(case)?;
        group.throughput(Throughput::BytesDecimal(workload.bytes_moved as u64));
        let mut time = |entrant: &str, call: &mut dyn FnMut()| {
            group.bench_function(BenchmarkId::new(&case.name, entrant), |b| b.iter(&mut *call));
        };
        time("copy", &mut workload.copy()?);
        for &tier in tiers {
            time(&tier.to_string(), &mut workload.call(&Context::builder().tier(tier).build()));
        }
        if workload.bytes_moved <= REFERENCE_BYTES {
            time("reference", &mut workload.call(&Context::reference()));
        }
    }
    Ok(())
}
