//! Random cases, of about the size of the workloads.

use fastrand::Rng;
use oplane::backend::{CPU, Registry};
use oplane::{DType, Pass};

use crate::cases::Case;

/// Each operator's share of the cases: forward, backward.
const SHARES: [(&str, usize, usize); 11] = [
    ("transpose", 4, 1),
    ("mul", 4, 2),
    ("concat", 4, 1),
    ("pad", 4, 2),
    ("avg_pool", 4, 2),
    ("max_pool", 2, 1),
    ("add", 1, 1),
    ("sub", 1, 1),
    ("div", 1, 1),
    ("split", 1, 1),
    ("cast", 1, 1),
];

const OTHER_SHARES: [(&str, usize, usize); 19] = [
    ("relu", 1, 0),
    ("gelu", 1, 1),
    ("sigmoid", 1, 0),
    ("maximum", 1, 1),
    ("less", 1, 0),
    ("pow", 1, 0),
    ("where", 1, 0),
    ("quantize", 1, 0),
    ("reduce_sum", 2, 1),
    ("reduce_mean", 2, 0),
    ("reduce_max", 2, 1),
    ("arg_max", 2, 0),
    ("softmax", 3, 1),
    ("log_softmax", 1, 0),
    ("layer_norm", 3, 1),
    ("rms_norm", 2, 1),
    ("group_norm", 2, 1),
    ("gather", 2, 1),
    ("resize", 4, 1),
];

/// The first `count` cases of `seed`, of the core operators or the `others`. A case does not depend on `count`.
pub fn cases(seed: u64, count: usize, others: bool) -> Vec<Case> {
    let (registry, mut rng) = (Registry::new(), Rng::with_seed(seed));
    let turns = if others { &OTHER_SHARES[..] } else { &SHARES }.iter().flat_map(
        |&(op, forward, backward)| {
            [vec![op.to_owned(); forward], vec![format!("{op}_backward"); backward]].concat()
        },
    );
    turns.cycle().take(count).map(|op| Dice(rng.fork()).case(op, &registry)).collect()
}

struct Dice(Rng);

impl Dice {
    fn case(&mut self, op: String, registry: &Registry) -> Case {
        let mut case = Case { op, ..Case::default() };
        let (dtype, out_dtype) = self.pair(&case, registry);
        case.dtype = dtype.to_string();
        case.out_dtype = (out_dtype != dtype).then(|| out_dtype.to_string());
        let any_element = dtype.size().max(out_dtype.size()) * self.0.usize(1..8);
        case.offset = self.pick(&[0, 16, any_element]);
        let elements = self.spread(60_000, 3_000_000);
        match case.forward_op() {
            "transpose" => self.transpose(&mut case, elements),
            "concat" | "split" => self.parts(&mut case, elements),
            "pad" => self.pad(&mut case, elements),
            "avg_pool" | "max_pool" => self.pool(&mut case, elements),
            "resize" => self.resize(&mut case, elements),
            "gather" => self.gather(&mut case, elements),
            "where" | "quantize" => {
                self.broadcast(&mut case, elements);
                let last =
                    if case.forward_op() == "where" { case.shapes[0].clone() } else { Vec::new() };
                case.shapes.push(last);
            }
            op if ["reduce", "arg", "softmax", "norm"].iter().any(|part| op.contains(part)) => {
                self.rows(&mut case, elements)
            }
            "cast" | "relu" | "gelu" | "sigmoid" => case.shapes = vec![self.shape(2, elements)],
            _ => self.broadcast(&mut case, elements),
        }
        case
    }

    /// f32 half of the time, and otherwise any pair that is registered.
    fn pair(&mut self, case: &Case, registry: &Registry) -> (DType, DType) {
        let name = case.forward_op().replace('_', "");
        let pass = if case.is_backward() { Pass::Backward } else { Pass::Forward };
        let pairs: Vec<_> = registry
            .entries()
            .filter(|entry| entry.backend() == CPU && entry.pass() == pass)
            .filter(|entry| entry.operator().eq_ignore_ascii_case(&name))
            .filter_map(|entry| entry.input().zip(entry.output()))
            .collect();
        if name != "cast" && self.0.bool() {
            let singles = pairs.iter().copied().filter(|pair| pair.0 == DType::F32);
            return singles
                .max_by_key(|pair| (pair.1 == DType::F32, pair.1 == DType::U8))
                .expect("f32 has a variant");
        }
        let (input, output) = self.pick(&pairs);
        if case.is_backward() { (output, input) } else { (input, output) }
    }

    fn transpose(&mut self, case: &mut Case, elements: usize) {
        let rank = self.pick(&[2, 2, 3, 3, 4, 4, 4, 5, 6]);
        case.shapes = vec![self.shape(rank, elements)];
        case.perm = (0..rank as isize).collect();
        while case.perm.is_sorted() {
            self.0.shuffle(&mut case.perm);
        }
    }

    fn broadcast(&mut self, case: &mut Case, elements: usize) {
        let rank = self.0.usize(1..=5);
        let mut left = self.shape(rank, elements);
        let mut right = left.clone();
        let (any, both) = (self.chance(0.85), self.chance(0.25));
        for (left, right) in left.iter_mut().zip(&mut right) {
            if any && self.0.bool() {
                let len = if both && self.0.bool() { left } else { right };
                *len = 1;
            }
        }
        case.shapes = if self.chance(0.25) { vec![right, left] } else { vec![left, right] };
    }

    fn parts(&mut self, case: &mut Case, elements: usize) {
        let (rank, count) = (self.0.usize(2..=5), self.pick(&[2, 2, 2, 3, 3, 4, 6, 16]));
        let axis = if self.0.bool() { rank - 1 } else { self.0.usize(..rank) };
        let (shape, equal) = (self.shape(rank, elements / count), self.chance(0.4));
        let len = shape[axis];
        let sizes: Vec<_> =
            (0..count).map(|_| if equal { len } else { self.0.usize(1..=2 * len) }).collect();
        let with_len = |&len: &usize| [&shape[..axis], &[len], &shape[axis + 1..]].concat();
        case.axis = Some(axis as isize);
        if case.forward_op() == "concat" {
            case.shapes = sizes.iter().map(with_len).collect();
        } else {
            (case.shapes, case.sizes) = (vec![with_len(&sizes.iter().sum())], sizes);
        }
    }

    fn pad(&mut self, case: &mut Case, elements: usize) {
        let rank = self.pick(&[1, 2, 3, 3, 4, 4, 4, 5]);
        let shape = self.shape(rank, elements);
        // A run of padded axes that ends at the last one or, as with channels last, just before it.
        let end = rank - usize::from(rank > 1 && self.chance(0.35));
        let start = end.saturating_sub(self.pick(&[1, 2, 2, 3]));
        case.pads = vec![(0, 0); rank];
        for (pads, &len) in case.pads.iter_mut().zip(&shape).take(end).skip(start) {
            let [before, after] =
                [(); 2].map(|()| self.spread(1, len.div_ceil(4).min(64)) as isize);
            let crop = if len > 2 { -before } else { 0 };
            let small = self.pick(&[1, 1, 2, 3]).min(len as isize);
            let (same, uneven) = ((small, small), (before, after));
            *pads = self.pick(&[same, same, same, same, uneven, uneven, (0, after), (crop, after)]);
        }
        let modes = ["constant", "constant", "edge", "reflect", "symmetric", "wrap"];
        (case.mode, case.shapes) = (Some(self.pick(&modes).into()), vec![shape]);
    }

    fn pool(&mut self, case: &mut Case, elements: usize) {
        let rank = self.pick(&[1, 1, 2, 2, 2, 2, 2, 3, 3, 4]);
        let (shortest, longest) = [(4, 8000), (3, 224), (3, 48), (3, 20)][rank - 1];
        let side = self.spread(shortest, longest);
        let lens: Vec<_> = (0..rank).map(|_| self.spread(side.div_ceil(2), side)).collect();
        let lens = if self.0.bool() { vec![side; rank] } else { lens };
        let (global, mixed, padded) = (self.chance(0.1), self.chance(0.2), self.0.bool());
        let dilation = if !global && self.chance(0.08) { 2 } else { 1 };
        let mut window = self.window(rank);
        for &len in &lens {
            window = if mixed { self.window(rank) } else { window };
            let kernel = window.0.min((len - 1) / dilation + 1);
            let (kernel, stride) =
                if global { (len, 1) } else { (kernel, window.1.min(kernel.max(2))) };
            let pad = if padded && !global { kernel as isize / 2 } else { 0 };
            case.kernel.push(kernel);
            case.strides.push(stride);
            case.pads.push((pad, pad));
        }
        case.dilations = if dilation > 1 { vec![dilation; rank] } else { Vec::new() };
        (case.ceil_mode, case.channels_last) = (self.chance(0.15), self.chance(0.4));
        case.count_include_pad = case.forward_op() == "avg_pool" && padded && self.0.bool();
        let planes = elements.div_ceil(lens.iter().product());
        let channels = self.last_axis().min(planes);
        let (batch, channels) = ([planes / channels], [channels]);
        let axes: [&[usize]; 3] = if case.channels_last {
            [&batch, &lens, &channels]
        } else {
            [&batch, &channels, &lens]
        };
        case.shapes = vec![axes.concat()];
    }

    fn rows(&mut self, case: &mut Case, elements: usize) {
        let rank = self.pick(&[2, 2, 3, 3, 4]);
        let (mut shape, axis) = (
            self.shape(rank, elements),
            if self.0.bool() { rank - 1 } else { self.0.usize(..rank) },
        );
        let (op, mut weight) = (case.forward_op().to_owned(), vec![1; rank - axis]);
        if op == "group_norm" {
            (case.channels_last, case.groups) = (self.0.bool(), self.pick(&[1, 4, 8, 32]));
            let channels = case.groups * self.pick(&[1, 2, 4, 10, 16]);
            shape = self.shape(rank, elements / channels);
            shape[0] = shape[0].min(8);
            shape[1] *= elements.div_ceil(channels * shape.iter().product::<usize>());
            shape.insert(if case.channels_last { rank } else { 1 }, channels);
            weight = vec![channels];
        } else if op.contains("softmax") || op.starts_with("arg") {
            case.axis = Some(axis as isize);
        } else {
            weight[0] = shape[axis];
            case.axes = (0..rank)
                .filter(|&other| other == axis || (op.starts_with("reduce") && self.chance(0.2)))
                .map(|axis| axis as isize)
                .collect();
        }
        let parameters = if op == "rms_norm" { 1 } else { 2 * usize::from(op.ends_with("norm")) };
        case.shapes = [vec![shape], vec![weight; parameters]].concat();
    }

    fn gather(&mut self, case: &mut Case, elements: usize) {
        let rank = self.0.usize(1..=3);
        let (mut table, axis) = (self.shape(rank, elements), self.0.usize(..rank));
        let indices = vec![table[axis]];
        table[axis] = self.spread(table[axis].div_ceil(4), 4 * table[axis]);
        (case.axis, case.shapes) = (Some(axis as isize), vec![table, indices]);
    }

    fn resize(&mut self, case: &mut Case, elements: usize) {
        let rank = self.pick(&[1, 2, 2, 2, 2, 3]);
        let side = self.spread(8, [8000, 700, 48][rank - 1]);
        let (lens, any) = (
            Vec::from_iter((0..rank).map(|_| self.spread(side.div_ceil(2), side))),
            0.2 + 1.8 * self.0.f64(),
        );
        let scale = self.pick(&[0.5, 2.0, any]);
        case.sizes = lens.iter().map(|&len| (len as f64 * scale).ceil() as usize).collect();
        case.mode = Some(self.pick(&["nearest", "linear", "linear", "cubic"]).into());
        (case.antialias, case.channels_last) = (scale < 1.0 && self.0.bool(), self.0.bool());
        let planes =
            elements.div_ceil(lens.iter().product::<usize>().max(case.sizes.iter().product()));
        let channels = self.last_axis().min(planes);
        let mut shape = [vec![planes / channels], lens].concat();
        shape.insert(if case.channels_last { rank + 1 } else { 1 }, channels);
        case.shapes = vec![shape];
    }

    /// A kernel and a stride.
    fn window(&mut self, rank: usize) -> (usize, usize) {
        let kernel = self.pick(&[2, 3, 2, 3, 1, 4, 5, 7, 9, 25][..[10, 8, 6, 4][rank - 1]]);
        (kernel, self.pick(&[1, 2, kernel]))
    }

    /// A shape of about `elements` elements.
    fn shape(&mut self, rank: usize, elements: usize) -> Vec<usize> {
        let (mut shape, mut left) = (Vec::new(), elements);
        for axes_left in (2..=rank).rev() {
            let even = (left as f64).powf(1.0 / axes_left as f64);
            let len = match shape.len() {
                0 => self.last_axis().min(left),
                _ => even.powf(0.3 + 1.4 * self.0.f64()).round() as usize,
            };
            shape.push(len);
            left = (left / len).max(1);
        }
        shape.push(left);
        shape.reverse();
        shape
    }

    fn last_axis(&mut self) -> usize {
        let (short, power_of_two) = (self.0.usize(1..=4), 1 << self.0.usize(3..=10));
        let (middling, long) = (self.spread(5, 64), self.spread(64, 2000));
        self.pick(&[short, middling, long, power_of_two])
    }

    /// From `least` to `most`, with every order of magnitude as likely as the next.
    fn spread(&mut self, least: usize, most: usize) -> usize {
        (least as f64 * (most as f64 / least as f64).powf(self.0.f64())).round() as usize
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.0.f64() < probability
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())]
    }
}
