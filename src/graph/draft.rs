//! A graph for certain outputs, while it is rewritten.

use alloc::vec::Vec;

use smallvec::SmallVec;

use super::builder::Record;
use super::node::{Access, Home, Node, Tensor, in_step};
use crate::cpu;
use crate::error::Result;
use crate::kernels::simd::Tier;
use crate::memory::{try_collect, try_push, try_vec};
use crate::ops::{Cast, Erase, Gather, Pass};
use crate::plan::Context;
use crate::tensor::{DType, Dims, MAX_RANK, Spec};
use crate::work::Task;

/// Checking an index takes as long as copying so many bytes, and starting a check as long as so many indices.
const BYTES_PER_INDEX: usize = 16;
const CHECK_INDICES: usize = 256;

/// A node, and which of its views.
pub(super) type Use = (usize, usize);

pub(super) struct Draft {
    pub(super) tier: Tier,
    pub(super) tensors: Vec<Tensor>,
    /// In the order that they were made, which their numbers need not follow. `None` for one that is gone.
    pub(super) nodes: Vec<Option<Node>>,
    /// For each tensor. Some may be out of date.
    uses: Vec<SmallVec<[Use; 2]>>,
    /// Whether a tensor's views must stay as they are.
    is_fixed: Vec<bool>,
    /// The last step that may refuse its inputs' values, before which no output is written.
    last_refusal: usize,
    /// What the recorded steps would write, outputs aside.
    pub(super) intermediate_bytes: usize,
}

impl Draft {
    pub(super) fn new(
        record: &Record,
        context: &Context,
        outputs: &[(Access, Spec)],
    ) -> Result<Self> {
        let (tensors, uses, is_fixed) = (Vec::new(), Vec::new(), Vec::new());
        let nodes = try_vec(record.nodes.len() + outputs.len())?;
        let mut draft = Self {
            tier: context.tier()?,
            tensors,
            nodes,
            uses,
            is_fixed,
            last_refusal: 0,
            intermediate_bytes: 0,
        };
        for Tensor { home, spec } in &record.tensors {
            draft.add_tensor(*home, spec.try_clone()?)?;
        }
        let needed = needed_nodes(record, outputs)?;
        let mut is_checked = try_vec(needed.len())?;
        let mut is_result = try_vec(record.tensors.len())?;
        is_result.resize(record.tensors.len(), false);
        outputs.iter().for_each(|(value, _)| is_result[value.tensor] = true);
        let mut waiting_bytes = 0usize;
        for node in &needed {
            is_checked.push(draft.check_early(node, waiting_bytes)?);
            let results = node.tensors[node.inputs..].iter().filter(|&&tensor| is_result[tensor]);
            let bytes = results.map(|&tensor| record.tensors[tensor].spec.bytes());
            waiting_bytes = bytes.fold(waiting_bytes, usize::saturating_add);
        }
        let checks = draft.nodes.len();
        for (node, is_checked) in needed.into_iter().zip(is_checked) {
            if !is_checked && node.op.rules().checks_values(&draft.task(node)) {
                draft.last_refusal = node.number;
            }
            draft.intermediate_bytes = node.specs()[1]
                .iter()
                .map(Spec::bytes)
                .fold(draft.intermediate_bytes, usize::saturating_add);
            let mut copy = Node::new(node.op.clone(), node.number, [node.inputs, node.outputs()])?;
            (0..node.views.len()).for_each(|index| copy.push(node.access(index)));
            draft.add_node(copy)?;
        }
        let steps = draft.nodes.len();
        for (output, (value, spec)) in outputs.iter().enumerate() {
            draft.add_output(record.nodes.len() + output, output, value, spec)?;
        }
        // A plug-in must be asked about the tensors that it will get.
        (steps..draft.nodes.len()).for_each(|copy| draft.skip_copy(copy, true));
        for index in 0..draft.nodes.len() {
            draft.choose_backend(
                index,
                if (checks..steps).contains(&index) { context } else { &BUILT_IN },
            )?;
        }
        Ok(draft)
    }

    /// Results that are made before a Gather must wait in scratch memory, since it may refuse an index. If they are
    /// large and the indices are an input, a first step checks those by gathering nothing. Returns whether it added one.
    fn check_early(&mut self, node: &Node, waiting_bytes: usize) -> Result<bool> {
        let Some(gather) = node.is::<Gather>().filter(|_| node.op.id().pass != Pass::Tile) else {
            return Ok(false);
        };
        let (table, indices) =
            (node.views[node.inputs - 2].spec.shape(), node.access(node.inputs - 1));
        if !matches!(self.tensors[indices.tensor].home, Home::Input(_))
            || indices.spec().rank() == MAX_RANK
            || indices.spec().len().saturating_add(CHECK_INDICES) > waiting_bytes / BYTES_PER_INDEX
        {
            return Ok(false);
        }
        let table = Spec::new(DType::F32, [0, table[gather.axis(table.len())?]]);
        let picked: Dims = [0].iter().chain(indices.spec().shape()).copied().collect();
        let (Ok(table), Ok(picked)) = (table, Spec::new(DType::F32, picked)) else {
            return Ok(false);
        };
        let mut check = Node::new(Gather::new(1).erase(), 0, [2, 1])?;
        check.names[0].name = "IndexCheck";
        check.push(self.add_tensor(Home::Constant(0f32.into()), table)?);
        check.push(indices);
        check.push(self.add_tensor(Home::Scratch, picked)?);
        self.add_node(check).map(|()| true)
    }

    /// Adds a step that copies a value to an output.
    fn add_output(
        &mut self,
        number: usize,
        output: usize,
        value: &Access,
        spec: &Spec,
    ) -> Result<()> {
        let target = self.add_tensor(Home::Output(output), spec.try_clone()?)?;
        let mut copy = Node::new(Cast.erase(), number, [1, 1])?;
        copy.names[0].name = "Copy";
        copy.push(value.clone());
        copy.push(target);
        self.intermediate_bytes = self.intermediate_bytes.saturating_sub(spec.bytes());
        self.add_node(copy)
    }

    /// Gives a node a plug-in's plan if one takes it.
    fn choose_backend(&mut self, index: usize, context: &Context) -> Result<()> {
        let Some(node) = &mut self.nodes[index] else { return Ok(()) };
        let [inputs, outputs] = node.specs();
        let key = node.op.key(inputs, outputs);
        if !(context.chooses_built_in(&*node.op, key) && cpu::has_variant(&*node.op, key)) {
            let plan = context.plan_shared(node.op.clone(), inputs.to_vec()?, outputs.to_vec()?);
            node.foreign = Some(plan.map_err(in_step(node.number))?)
                .filter(|plan| !cpu::made(&*plan.0.kernel));
        }
        if node.foreign.is_some() {
            node.tensors.iter().for_each(|&tensor| self.is_fixed[tensor] = true);
        }
        Ok(())
    }

    pub(super) fn task<'a>(&self, node: &'a Node) -> Task<'a> {
        cpu::task(&*node.op, self.tier, node.specs())
    }

    pub(super) fn add_tensor(&mut self, home: Home, spec: Spec) -> Result<Access> {
        try_push(&mut self.uses, SmallVec::new())?;
        try_push(
            &mut self.is_fixed,
            home != Home::Scratch || !spec.is_contiguous() || spec.is_empty(),
        )?;
        try_push(&mut self.tensors, Tensor { home, spec: spec.try_clone()? })?;
        Ok(Access::whole(self.tensors.len() - 1, spec))
    }

    pub(super) fn add_node(&mut self, node: Node) -> Result<()> {
        for (index, &tensor) in node.tensors.iter().enumerate() {
            self.uses[tensor].push((self.nodes.len(), index));
        }
        try_push(&mut self.nodes, Some(node))
    }

    /// The node, unless it is gone or a plug-in's.
    pub(super) fn built_in(&self, node: usize) -> Option<&Node> {
        self.nodes[node].as_ref().filter(|node| node.foreign.is_none())
    }

    /// Whether a tensor is contiguous scratch memory, which may as well lie elsewhere.
    pub(super) fn is_movable(&self, tensor: usize) -> bool {
        !self.is_fixed[tensor]
    }

    pub(super) fn uses(&self, tensor: usize) -> impl Iterator<Item = (Use, &Node)> + Clone {
        self.uses[tensor].iter().filter_map(move |&(node, index)| {
            let own = self.nodes[node].as_ref().filter(|own| own.tensors[index] == tensor)?;
            Some(((node, index), own))
        })
    }

    pub(super) fn set(&mut self, (node, index): Use, access: Access) {
        if let Some(own) = &mut self.nodes[node] {
            (own.tensors[index], own.views[index]) = (access.tensor, access.view);
            self.uses[access.tensor].push((node, index));
        }
    }

    /// Lets `target`, which has a tensor's shape, stand for it everywhere. Returns whether that could be done.
    pub(super) fn relocate(&mut self, tensor: usize, target: &Access) -> bool {
        let is_output = matches!(self.tensors[target.tensor].home, Home::Output(_));
        if !self.is_movable(tensor) || tensor == target.tensor {
            return false;
        }
        let mut moved = Vec::new();
        for (place @ (_, index), node) in self.uses(tensor) {
            let (access, is_early) = (
                node.access(index),
                is_output && index >= node.inputs && node.number < self.last_refusal,
            );
            let access = match access.spec().is_empty() {
                true => Some(target.with(target.view.with_spec(access.view.spec))),
                false => access.applied_to(target),
            };
            match access.filter(|_| !is_early) {
                Some(access) => moved.push((place, access)),
                None => return false,
            }
        }
        moved.into_iter().for_each(|(place, access)| self.set(place, access));
        self.is_fixed[tensor] = true;
        true
    }

    /// The nodes, in an order that they can run in.
    pub(super) fn take_nodes(&mut self) -> Result<Vec<Node>> {
        let numbered = self
            .nodes
            .iter()
            .enumerate()
            .filter_map(|(index, node)| Some(Ok((node.as_ref()?.number, index))));
        let mut order = try_collect(numbered)?;
        order.sort_unstable();
        try_collect(order.into_iter().filter_map(|(_, index)| self.nodes[index].take().map(Ok)))
    }
}

static BUILT_IN: Context = Context::new();

fn needed_nodes<'a>(record: &'a Record, outputs: &[(Access, Spec)]) -> Result<Vec<&'a Node>> {
    let mut is_read = try_vec(record.tensors.len())?;
    is_read.resize(record.tensors.len(), false);
    outputs.iter().for_each(|(value, _)| is_read[value.tensor] = true);
    let mut needed = try_vec(record.nodes.len())?;
    for node in record.nodes.iter().rev() {
        let (inputs, outputs) = node.tensors.split_at(node.inputs);
        if outputs.iter().any(|&tensor| is_read[tensor]) {
            inputs.iter().for_each(|&tensor| is_read[tensor] = true);
            needed.push(node);
        }
    }
    needed.reverse();
    Ok(needed)
}
