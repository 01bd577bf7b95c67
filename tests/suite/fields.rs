//! Receptive fields, and tiles computed from them.

use oplane::access::ReadWrite;
use oplane::{
    AvgPool, Cast, Concat, Context, DType, Forward, Mul, Pad, PadMode, Region, Resize, RunOptions,
    Tensor, Tile, Transpose, View, ViewMut,
};

use crate::cases::{Buffer, Choices, Plannable, Problem, tile};
use crate::property::for_problems;
use crate::support::{assert_refused, f32_spec, numbers, run};

fn region(first: &[usize], size: &[usize]) -> Region {
    Region::new(first, size).unwrap()
}

fn ranges(region: &Region) -> Vec<std::ops::Range<usize>> {
    region.first().iter().zip(region.size()).map(|(&first, size)| first..first + size).collect()
}

/// Cuts a box in two, and each half again, `depth` times over.
fn tiling(choices: &mut Choices<'_>, whole: Region, depth: usize) -> Vec<Region> {
    let long: Vec<_> = (0..whole.size().len()).filter(|&axis| whole.size()[axis] > 1).collect();
    if depth == 0 || long.is_empty() {
        return vec![whole];
    }
    let (axis, mut halves) = (choices.pick(&long), [ranges(&whole), ranges(&whole)]);
    let cut = whole.first()[axis] + choices.between(1, whole.size()[axis] - 1);
    (halves[0][axis].end, halves[1][axis].start) = (cut, cut);
    halves
        .into_iter()
        .flat_map(|half| tiling(choices, Region::from_iter(half), depth - 1))
        .collect()
}

#[test]
fn any_tiling_stitches_to_the_whole_result() {
    for_problems(60, |operator, problem, inputs, random| {
        let (context, bytes) = (Context::new(), random.bytes());
        let wholes = run(&context, &problem.op, inputs, &problem.outputs);
        for (output, shape) in problem.outputs.iter().enumerate().filter(|(_, s)| !s.contains(&0)) {
            let mut stitched = Buffer::blank(DType::F64, shape);
            for part in tiling(&mut Choices::new(&bytes), Region::whole(shape), 3) {
                let target: ViewMut<'_> = stitched.view_mut::<ReadWrite>().region(&part).unwrap();
                let (tile, fields) =
                    tile(&problem.op, &problem.input_shapes(), output, part).unwrap();
                let views = inputs.iter().zip(&fields).map(|(x, field)| x.view().region(field));
                let views = views.collect::<Result<Vec<_>, _>>().unwrap();
                Plannable::run(&tile, &context, &views, &mut [target.into()], RunOptions::new())
                    .unwrap();
            }
            // Two sums, each within 1e-13 of a mean below 2.
            let tolerance = match operator {
                "ReduceSum" => 4e-13 * problem.inputs[0].iter().product::<usize>() as f64,
                _ if operator.ends_with("Softmax") || operator.ends_with("Norm") => 4e-12,
                _ if operator.ends_with("AvgPool") || operator == "ReduceMean" => 4e-13,
                _ => 0.0,
            };
            let mut pairs = numbers(&stitched).into_iter().zip(numbers(&wholes[output]));
            if let Some(flat) = pairs.position(|(a, b)| !(a == b || (a - b).abs() <= tolerance)) {
                return Err(format!(
                    "output {output} differs at {:?}",
                    stitched.layout.index(flat)
                ));
            }
        }
        Ok(())
    });
}

/// A box of an output, when the elements that `spoil` picks by input and index are NaN.
fn box_with_nans(
    problem: &Problem,
    inputs: &[Buffer],
    (output, part): &(usize, Region),
    spoil: impl Fn(usize, &[usize]) -> bool,
) -> Vec<f64> {
    let spoilt = inputs.iter().enumerate().map(|(input, x)| {
        let value =
            |(flat, value)| if spoil(input, &x.layout.index(flat)) { f64::NAN } else { value };
        Buffer::holding(
            DType::F64,
            x.layout.spec.shape(),
            numbers(x).into_iter().enumerate().map(value),
        )
    });
    let outputs = run(&Context::new(), &problem.op, &Vec::from_iter(spoilt), &problem.outputs);
    outputs[*output].view().region(part).unwrap().typed().unwrap().to_vec().unwrap()
}

#[test]
fn a_box_depends_on_every_face_of_its_fields_and_on_nothing_outside() {
    for_problems(40, |operator, problem, inputs, random| {
        let bytes = random.bytes();
        let choices = &mut Choices::new(&bytes);
        let part = problem.output_box(choices);
        let (_, fields) =
            tile(&problem.op, &problem.input_shapes(), part.0, part.1.clone()).unwrap();
        let fields: Vec<_> = fields.iter().map(ranges).collect();
        let outside = |input: usize, index: &[usize]| {
            fields[input].iter().zip(index).any(|(range, i)| !range.contains(i))
        };
        if box_with_nans(problem, inputs, &part, outside)
            != box_with_nans(problem, inputs, &part, |_, _| false)
        {
            return Err(format!("{part:?} depends on more than {fields:?}"));
        }
        let chosen = choices.below(fields.len());
        // A cubic weight on a face may be zero.
        let is_read = operator != "Resize" && fields[chosen].iter().all(|range| !range.is_empty());
        for (axis, range) in fields[chosen].iter().enumerate().filter(|_| is_read) {
            for face in [range.start, range.end - 1] {
                let on_face = |input, index: &[usize]| input == chosen && index[axis] == face;
                if !box_with_nans(problem, inputs, &part, on_face).iter().any(|y| y.is_nan()) {
                    return Err(format!(
                        "{part:?} never reads {face} on axis {axis} of {fields:?}"
                    ));
                }
            }
        }
        Ok(())
    });
}

#[test]
fn fields_of_each_kind() {
    let pool = AvgPool::new([3, 2]).strides([2, 3]).dilations([2, 1]);
    let fields =
        pool.receptive_fields(&[&[2, 8, 32, 32]], 0, &region(&[1, 2, 3, 4], &[1, 3, 4, 5]));
    assert_eq!(fields.unwrap(), [region(&[1, 2, 6, 12], &[1, 3, 11, 14])]);

    let part = region(&[1, 2], &[2, 3]);
    let fields = Transpose::reversed().receptive_fields(&[&[5, 3]], 0, &part);
    assert_eq!(fields.unwrap(), [region(&[2, 1], &[3, 2])]);
    let fields = Mul.receptive_fields(&[&[3, 1], &[5]], 0, &part);
    assert_eq!(fields.unwrap(), [region(&[1, 0], &[2, 1]), region(&[2], &[3])]);
    let fields = Concat::new(1).receptive_fields(&[&[3, 1], &[3, 2], &[3, 4]], 0, &part).unwrap();
    assert!(fields[0].is_empty());
    assert_eq!(fields[1..], [region(&[1, 1], &[2, 1]), region(&[1, 0], &[2, 2])]);

    let border =
        |mode| Pad::new([(2, 2)]).mode(mode).receptive_fields(&[&[9]], 0, &region(&[0], &[2]));
    assert!(border(PadMode::Constant).unwrap()[0].is_empty());
    assert_eq!(border(PadMode::Reflect).unwrap(), [region(&[1], &[2])]);
    assert_eq!(border(PadMode::Wrap).unwrap(), [region(&[7], &[2])]);
}

#[test]
fn bad_boxes_name_the_axis() {
    let fields =
        |output, first, size| Cast.receptive_fields(&[&[4, 5]], output, &region(first, size));
    assert_refused(fields(0, &[0], &[1]), "Argument", &["Cast", "1 axes", "expected 2"]);
    assert_refused(fields(0, &[0, 0], &[1, 0]), "Argument", &["size 0", "axis 1"]);
    assert_refused(fields(0, &[2, 0], &[3, 1]), "Argument", &["past", "axis 0"]);
    assert_refused(fields(0, &[0, usize::MAX], &[1, 2]), "Argument", &["past", "axis 1"]);
    assert_refused(fields(1, &[0, 0], &[1, 1]), "Argument", &["output 1"]);
    assert_refused(Region::new([0], [1, 1]), "Argument", &["rank"]);

    let tile = Tile::new(Cast, &[&[4]], 0, region(&[1], &[2])).unwrap();
    let whole_input = Context::new().plan(&tile, &[f32_spec(&[4])], &[f32_spec(&[2])]);
    assert_refused(whole_input, "Shape", &["Cast tile", "input 0", "[4]", "[2]"]);
}

#[test]
fn a_resized_tile_barely_past_a_source_reads_only_its_field() -> oplane::Result<()> {
    for (scale, columns) in [(0.3 / 0.1, 0..2), (1.0 - f64::EPSILON, 0..1)] {
        let region = Region::from_iter([0..1, 0..1, columns.clone()]);
        let tile = Tile::new(Resize::by([scale]), &[&[1, 1, 4]], 0, region)?;
        let field = &tile.fields()[0];
        let x = [0, 1, 2, 3].map(|index| if index < field.size()[2] { 5.0 } else { f32::NAN });
        let x = View::new(&x, [1, 1, 4])?.region(field)?;
        let mut y = Tensor::<f32>::zeros([1, 1, columns.len()])?;
        Context::new().run(&tile, &[x.into()], &mut [y.view_mut().into()])?;
        assert_eq!(y.as_slice(), vec![5.0; columns.len()]);
    }
    Ok(())
}
