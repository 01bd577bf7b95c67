//! What plans report to a scheduler.

use oplane::{
    Add, AvgPool, Backward, Cast, Concat, Context, DType, Div, MaxPool, Mul, Operator, Pad,
    PadMode, Plan, Region, Spec, Split, Sub, Tile, Transpose,
};

use crate::support::{assert_refused, f32_spec};

fn plan(op: impl Operator, inputs: &[&[usize]], outputs: &[&[usize]]) -> Plan {
    let [inputs, outputs] =
        [inputs, outputs].map(|shapes| Vec::from_iter(shapes.iter().map(|s| f32_spec(s))));
    Context::new().plan(&op, &inputs, &outputs).unwrap()
}

/// `inputs` has the required data and the protected figure of each input.
#[track_caller]
fn check(plan: Plan, inputs: &[(usize, usize)], memory: &[usize], aliased: &[usize]) {
    let accounting = plan.accounting();
    let figures = |i| Some((accounting.required_data(i).ok()?, accounting.protected(i).ok()?));
    assert_eq!(Vec::from_iter((0..).map_while(figures)), inputs);
    assert_eq!(Vec::from_iter((0..).map_while(|o| accounting.required_memory(o).ok())), memory);
    assert_eq!(Vec::from_iter(plan.in_place_inputs()), aliased);
}

#[test]
fn pad_protects_what_it_adds_and_never_aliases() {
    check(plan(Pad::new([(2, 3)]), &[&[10]], &[&[15]]), &[(10, 5)], &[15], &[]);
    check(plan(Pad::new([(-4, 1)]), &[&[10]], &[&[7]]), &[(10, 0)], &[7], &[]);
    check(
        plan(Pad::new([(2, -2)]).mode(PadMode::Wrap), &[&[10]], &[&[10]]),
        &[(10, 0)],
        &[10],
        &[],
    );
}

#[test]
fn arithmetic_protects_nothing_and_aliases_inputs_with_the_outputs_spec() {
    let (full, row): (&[usize], &[usize]) = (&[2, 3], &[3]);
    check(plan(Mul, &[full, full], &[full]), &[(6, 0), (6, 0)], &[6], &[0, 1]);
    check(plan(Add, &[full, row], &[full]), &[(6, 0), (3, 0)], &[6], &[0]);
    check(plan(Sub, &[row, full], &[full]), &[(3, 0), (6, 0)], &[6], &[1]);
    check(plan(Div, &[&[2, 1], row], &[full]), &[(2, 0), (3, 0)], &[6], &[]);
    let inputs = [Spec::new(DType::I32, row).unwrap(), Spec::new(DType::I32, row).unwrap()];
    let converting = Context::new().plan(&Mul, &inputs, &[f32_spec(row)]).unwrap();
    assert_eq!(converting.in_place_inputs().count(), 0);
}

#[test]
fn all_else_protects_its_whole_input() {
    check(plan(Concat::new(0), &[&[2], &[3]], &[&[5]]), &[(2, 2), (3, 3)], &[5], &[]);
    check(plan(Split::even(0, 2), &[&[5]], &[&[3], &[2]]), &[(5, 5)], &[3, 2], &[]);
    check(plan(Transpose::reversed(), &[&[3, 3]], &[&[3, 3]]), &[(9, 9)], &[9], &[]);
    check(plan(Cast, &[&[4]], &[&[4]]), &[(4, 4)], &[4], &[]);
    check(plan(AvgPool::new([3]), &[&[1, 2, 5]], &[&[1, 2, 3]]), &[(10, 10)], &[6], &[]);
    check(plan(MaxPool::global(), &[&[1, 2, 5]], &[&[1, 2, 1]]), &[(10, 10)], &[2], &[]);
    let backward = plan(Backward::new(Mul), &[&[4], &[4], &[1]], &[&[4], &[1]]);
    check(backward, &[(4, 4), (4, 4), (1, 1)], &[4, 1], &[]);
}

#[test]
fn a_tile_requires_only_its_receptive_field() {
    let part = Region::new([0, 0, 4], [1, 2, 3]).unwrap();
    let tile = Tile::new(AvgPool::new([3]).strides([2]), &[&[1, 2, 100]], 0, part).unwrap();
    check(plan(tile, &[&[1, 2, 7]], &[&[1, 2, 3]]), &[(14, 14)], &[6], &[]);
}

#[test]
fn totals_add_up_until_a_reset() {
    let plan = plan(Concat::new(0), &[&[2], &[3]], &[&[5]]);
    let mut accounting = plan.accounting();
    for runs in [0, 1, 2, 0, 1] {
        if runs == 0 {
            accounting.reset()
        } else {
            accounting.update()
        }
        let totals = [accounting.consumed(0), accounting.consumed(1), accounting.produced(0)];
        assert_eq!(totals.map(Result::unwrap), [2 * runs, 3 * runs, 5 * runs]);
    }
    assert_eq!(plan.accounting().produced(0), Ok(0));
    assert_refused(accounting.consumed(2), "Argument", &["input 2"]);
    assert_refused(accounting.produced(1), "Argument", &["output 1"]);
}
