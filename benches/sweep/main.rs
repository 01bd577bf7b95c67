//! Times random cases, or the workload files, against a copy, and lists those furthest from it.

#[path = "../cases/mod.rs"]
mod cases;
mod random;
mod report;
mod sizes;
mod timing;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use cases::{Case, Result, Workload};
use oplane::Context;
use report::Row;

const HELP: &str = "\
cargo bench --bench sweep -- [OPTIONS]

  --seed N          the random cases' seed [1]
  --cases N         how many random cases [820]
  --workloads       the three workload files in place of random cases
  --others          the functions, reductions, softmax, norms, Gather and Resize in place of the core operators
  --file PATH       this workload file in place of random cases
  --sizes           one thread against --threads [2], from 4 elements up
  --only TEXT       only cases whose description contains TEXT; repeat it to narrow further
  --case N          only case number N; repeat it for several
  --worst N         how many of the random cases to list [30]
  --threads N       needs `--features rayon` [1]
  --offset BYTES    by which buffers miss a cache line [0 in files, varied in random cases]
  --scratch         let calls allocate the scratch memory that makes them faster
  --scale           ten times the elements
  --repeat SECONDS  loop over each case alone, for a profiler, and print its best call
  --check           compare each answer with the reference first

OPLANE_TIER caps the tier.";

struct Options {
    seed: u64,
    cases: usize,
    workloads: bool,
    others: bool,
    file: Option<String>,
    sizes: bool,
    only: Vec<String>,
    numbers: Vec<usize>,
    worst: usize,
    threads: Option<usize>,
    offset: Option<usize>,
    scratch: bool,
    scale: bool,
    repeat: Option<f64>,
    check: bool,
}

impl Options {
    fn parse(mut args: pico_args::Arguments) -> Result<Self> {
        // Cargo passes this to every benchmark.
        args.contains("--bench");
        let options = Self {
            seed: args.opt_value_from_str("--seed")?.unwrap_or(1),
            cases: args.opt_value_from_str("--cases")?.unwrap_or(820),
            workloads: args.contains("--workloads"),
            others: args.contains("--others"),
            file: args.opt_value_from_str("--file")?,
            sizes: args.contains("--sizes"),
            only: args.values_from_str("--only")?,
            numbers: args.values_from_str("--case")?,
            worst: args.opt_value_from_str("--worst")?.unwrap_or(30),
            threads: args.opt_value_from_str("--threads")?,
            offset: args.opt_value_from_str("--offset")?,
            scratch: args.contains("--scratch"),
            scale: args.contains("--scale"),
            repeat: args.opt_value_from_str("--repeat")?,
            check: args.contains("--check"),
        };
        match args.finish().first() {
            Some(unknown) => Err(format!("unknown argument {unknown:?}\n\n{HELP}").into()),
            None => Ok(options),
        }
    }

    /// The lists of cases to run, each with its title.
    fn lists(&self) -> Result<Vec<(&str, Vec<Case>)>> {
        Ok(match &self.file {
            Some(path) => {
                let lines = std::fs::read_to_string(path).map_err(|e| format!("{path}: {e}"))?;
                vec![(path, cases::parse(&lines)?)]
            }
            None if self.workloads && self.others => vec![("others", cases::others()?)],
            None if self.workloads => vec![
                ("workloads.jsonl", cases::parse(cases::MAIN)?),
                ("workloads-more.jsonl", cases::parse(cases::MORE)?),
                ("workloads-pooling.jsonl", cases::parse(cases::POOLING)?),
            ],
            None => {
                let count = self.numbers.iter().max().map_or(self.cases, |last| last + 1);
                vec![("random", random::cases(self.seed, count, self.others))]
            }
        })
    }

    fn selects(&self, case: &Case) -> bool {
        self.only.iter().all(|text| case.to_string().contains(text))
    }
}

fn context(threads: usize) -> Result<Context> {
    match threads {
        1 => Ok(Context::new()),
        #[cfg(feature = "rayon")]
        _ => Ok(Context::builder().executor(oplane::RayonExecutor::new(threads)?).build()),
        #[cfg(not(feature = "rayon"))]
        _ => Err("threads need `cargo bench --features rayon`".into()),
    }
}

/// Times a case, unless it is only to be looped over.
fn run_case(
    number: usize,
    case: Case,
    context: &Context,
    options: &Options,
) -> Result<Option<Row>> {
    let mut workload = Workload::new(&case)?;
    let plan = workload.plan(context)?;
    if options.check {
        workload.check(context)?;
    }
    if let Some(seconds) = options.repeat {
        let (duration, mut call) = (Duration::try_from_secs_f64(seconds)?, workload.call(context));
        let (start, mut best) = (Instant::now(), Duration::MAX);
        while best == Duration::MAX || start.elapsed() < duration {
            let before = Instant::now();
            call();
            best = best.min(before.elapsed());
        }
        println!("{number:6} {:9.1} us  {case} | {plan}", best.as_secs_f64() * 1e6);
        return Ok(None);
    }
    let (mut copy, mut call) = (workload.copy()?, workload.call(context));
    let [copy, seconds] = timing::race(|entrant| if entrant == 0 { copy() } else { call() });
    Ok(Some(Row { number, case, plan, seconds, ratio: seconds / copy }))
}

fn sweep(options: &Options) -> Result<()> {
    let context = context(options.threads.unwrap_or(1))?;
    let lists_every_case = options.workloads || options.file.is_some();
    println!("tier {}, {} thread(s)", context.tier()?, options.threads.unwrap_or(1));
    let (mut numbers, mut matched) = (0.., false);
    for (title, cases) in options.lists()? {
        let mut rows = Vec::new();
        for (mut case, number) in cases.into_iter().zip(&mut numbers) {
            let wanted = options.numbers.is_empty() || options.numbers.contains(&number);
            if !wanted || !options.selects(&case) {
                continue;
            }
            matched = true;
            case.offset = options.offset.unwrap_or(case.offset);
            case.scratch |= options.scratch;
            let case = if options.scale { case.scaled(10) } else { case };
            let row = run_case(number, case.clone(), &context, options)
                .map_err(|error| format!("case {number}, {case}: {error}"))?;
            if let Some(row) = row.as_ref().filter(|_| lists_every_case) {
                if rows.is_empty() {
                    println!("{}", report::HEADING);
                }
                println!("{row}");
            }
            rows.extend(row);
        }
        if !rows.is_empty() {
            if !lists_every_case {
                report::print_worst(&mut rows, options.worst);
            }
            report::print_means(title, &rows);
        }
    }
    if matched { Ok(()) } else { Err("no case matches".into()) }
}

fn run() -> Result<()> {
    let mut args = pico_args::Arguments::from_env();
    if args.contains(["-h", "--help"]) {
        println!("{HELP}");
        return Ok(());
    }
    let options = Options::parse(args)?;
    if options.sizes {
        sizes::run(context(options.threads.unwrap_or(2))?, |case| options.selects(case))
    } else {
        sweep(&options)
    }
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
