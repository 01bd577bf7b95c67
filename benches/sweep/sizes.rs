//! One thread against several, from 4 elements up, on a batch of one with a single channel.

use oplane::Context;

use crate::cases::{Case, Result, Workload};
use crate::timing::race;

const OPS: [&str; 9] = [
    "mul",
    "transpose",
    "concat",
    "pad",
    "avg_pool",
    "max_pool",
    "mul_backward",
    "pad_backward",
    "avg_pool_backward",
];

/// Prints each size's time on one thread, and the time with `threaded` as a multiple of it.
pub fn run(threaded: Context, selected: impl Fn(&Case) -> bool) -> Result<()> {
    let contexts = [Context::new(), threaded];
    let mut worst = (0.0, String::new());
    println!("{:>10} {:>12} {:>9}  case", "elements", "1 thread, us", "threaded");
    for op in OPS {
        for power in 2..=23 {
            let case = case(op, 1 << (power / 2), 1 << (power - power / 2));
            if selected(&case) {
                let [one, many] = race(Workload::new(&case)?.calls(&contexts));
                println!("{:10} {:12.3} {:8.2}x  {case}", 1 << power, one * 1e6, many / one);
                if many / one > worst.0 {
                    worst = (many / one, case.to_string());
                }
            }
        }
    }
    println!("worst: {:.2}x  {}", worst.0, worst.1);
    Ok(())
}

fn case(op: &str, height: usize, width: usize) -> Case {
    let (image, half) = (vec![1, 1, height, width], vec![1, 1, height, width / 2]);
    let shapes = vec![image.clone()];
    let case = Case { op: op.into(), dtype: "f32".into(), shapes, ..Case::default() };
    match case.forward_op() {
        "mul" => Case { shapes: vec![image; 2], ..case },
        "transpose" => Case { perm: vec![0, 1, 3, 2], ..case },
        "concat" => Case { shapes: vec![half; 2], axis: Some(3), ..case },
        "pad" => Case { pads: vec![(0, 0), (0, 0), (1, 1), (1, 1)], ..case },
        _ => Case { kernel: vec![3, 3], strides: vec![1, 1], pads: vec![(1, 1); 2], ..case },
    }
}
