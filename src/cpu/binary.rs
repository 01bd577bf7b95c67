//! Add, Sub, Mul and Div.

use super::job::{Task, lane_type};
use super::{Builtin, Work};
use crate::kernels::Nest;
use crate::kernels::elementwise::{Map, Op, Stroke};
use crate::kernels::reduce::Factor::{Gradient, Left, MinusOne, Right};
use crate::kernels::reduce::Formula;
use crate::ops::{Arithmetic, Binary};
use crate::tensor::Spec;

/// An operator's operation, and the gradients of its two operands.
const fn formulas(kind: Arithmetic) -> (Op, [Formula; 2]) {
    match kind {
        Arithmetic::Add => (Op::Add, [(Gradient, &[]), (Gradient, &[])]),
        Arithmetic::Sub => (Op::Sub, [(Gradient, &[]), (Gradient, &[(Op::Mul, MinusOne)])]),
        Arithmetic::Mul => {
            (Op::Mul, [(Gradient, &[(Op::Mul, Right)]), (Gradient, &[(Op::Mul, Left)])])
        }
        Arithmetic::Div => {
            // Dividing twice, since the divisor's square may overflow.
            let right =
                &[(Op::Div, Right), (Op::Div, Right), (Op::Mul, Gradient), (Op::Mul, MinusOne)];
            (Op::Div, [(Gradient, &[(Op::Div, Right)]), (Left, right)])
        }
    }
}

impl<O: Binary> Builtin for O {
    fn prepare(&self, task: &Task<'_>, work: &mut Work) -> Option<()> {
        let (op, gradients) = const { formulas(O::KIND) };
        match task.is_backward {
            true => *work = backward(task, gradients),
            false => forward(task, op, work),
        }
        Some(())
    }
}

/// Adds the loops over `shape`, with each operand standing still where it is broadcast.
#[inline(always)]
fn broadcast<const N: usize>(nest: &mut Nest<N>, shape: &[usize], operands: [&Spec; N]) {
    for (axis, &len) in shape.iter().enumerate() {
        let stride = |spec: &Spec| match (axis + spec.rank()).checked_sub(shape.len()) {
            Some(own) if spec.shape()[own] > 1 => spec.byte_stride(own),
            _ => 0,
        };
        nest.push(len, operands.map(stride));
    }
}

#[inline]
fn forward(task: &Task<'_>, op: Op, work: &mut Work) {
    let operands = [task.outputs.get(0), task.inputs.get(0), task.inputs.get(1)];
    let map = Map { op, types: operands.map(lane_type) };
    let mut nest = Nest::new();
    broadcast(&mut nest, operands[0].shape(), operands);
    nest.follow(0);
    if task.is_small() && Stroke::covers(&nest) && map.is_direct(&nest) {
        *work = Work::ReadyMap(Stroke::binary(task.machine, &mut nest, op, map.types[0]));
    } else {
        *work = Work::Map(nest, map);
    }
}

fn backward(task: &Task<'_>, formulas: [Formula; 2]) -> Work {
    let [gradient, left, right] = [0, 1, 2].map(|input| task.inputs.get(input));
    if gradient.is_empty() {
        return Work::Zeros;
    }
    let [first, last] = [0, task.outputs.len() - 1].map(|output| task.outputs.get(output));
    let mut nest = Nest::new();
    broadcast(&mut nest, gradient.shape(), [first, gradient, left, right, last]);
    nest.follow(1);
    Work::Gradients(
        nest,
        task.only_gradient.map_or(formulas.map(Some), |only| [Some(formulas[only]), None]),
    )
}
