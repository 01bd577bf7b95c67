//! Times oplane beside ndarray, rten, candle and strided-perm, on one thread, on the f32 forward
//! cases of `workloads.jsonl`, and prints the ratios.

#[cfg(feature = "candle")]
mod candle;
#[path = "../../../cases/mod.rs"]
mod cases;
#[path = "../../../harness/mod.rs"]
mod harness;
mod ndarray;
mod rten;
mod strided_perm;
mod trial;

use cases::{Case, Result, Workload};
use criterion::{BenchmarkId, Throughput};
use harness::{Harness, summarise};
use oplane::Context;
use trial::Trial;

/// Enters a library's fastest way to run the case, if it has one.
type Peer = fn(&mut Trial<'_, '_>) -> Result<()>;

const PEERS: &[(&str, Peer)] = &[
    ("ndarray", ndarray::enter),
    ("rten", rten::enter),
    #[cfg(feature = "candle")]
    ("candle", candle::enter),
    ("strided-perm", strided_perm::enter),
];

fn main() -> Result<()> {
    // rten and candle would otherwise use every core.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global()?;
    keep_freed_memory();
    let mut cases = cases::parse(cases::MAIN)?;
    cases.retain(|case| case.dtype == "f32" && case.out_dtype.is_none() && !case.is_backward());
    let mut harness = Harness::from_args("peers");
    for cases in cases.chunk_by(|a, b| a.op == b.op) {
        measure(&mut harness, cases)?;
    }
    print_ratios(&harness, &cases);
    Ok(())
}

/// Spares the peers that allocate their output a page fault per page and call.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these settings change only where later allocations come from.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
        libc::mallopt(libc::M_MMAP_MAX, 0);
    }
}

fn measure(harness: &mut Harness, cases: &[Case]) -> Result<()> {
    let (mut group, context) = (harness.group(&cases[0].op), Context::new());
    for case in cases {
        let mut workload = Workload::new(case)?;
        let (mut copy, id) = (workload.copy()?, |entrant| BenchmarkId::new(&case.name, entrant));
        group.throughput(Throughput::BytesDecimal(workload.bytes_moved as u64));
        group.bench_function(id("copy"), |bencher| bencher.iter(&mut copy));
        group.bench_function(id("oplane"), |bencher| bencher.iter(workload.call(&context)));
        // The peers are checked against this answer, even if the filter has skipped oplane.
        workload.call(&context)();
        for &(peer, enter) in PEERS {
            enter(&mut Trial::new(&mut group, peer, case, &workload))
                .map_err(|error| format!("{}: {peer}: {error}", case.id()))?;
        }
    }
    Ok(())
}

fn print_ratios(harness: &Harness, cases: &[Case]) {
    let mut rows = Vec::new();
    for id in cases.iter().map(Case::id) {
        let time = |entrant| harness.nanoseconds(&id, entrant);
        let peers = PEERS.iter().filter_map(|&(peer, _)| Some((peer, time(peer)?)));
        let fastest = peers.min_by(|a, b| a.1.total_cmp(&b.1));
        if let (Some(copy), Some(own), Some((name, peer))) = (time("copy"), time("oplane"), fastest)
        {
            if rows.is_empty() {
                println!(
                    "\n{:32} {:>11} {:>9} {:>6}  peer",
                    "", "oplane/copy", "peer/copy", "lead"
                );
            }
            let row @ [own, peer, lead] = [own / copy, peer / copy, peer / own];
            println!("{id:32} {own:11.2} {peer:9.2} {lead:6.2}  {name}");
            rows.push(row);
        }
    }
    let titles = ["oplane / copy", "fastest peer / copy", "lead: fastest peer / oplane"];
    for (column, title) in titles.into_iter().enumerate() {
        summarise(title, rows.iter().map(|row| row[column]));
    }
}
