//! What every reading command starts with: the user's files opened and the flags resolved.

use super::args::{Context, Inputs, Moment, Reading};
use super::progress;
use crate::anonymize::Anonymizer;
use crate::base::addr::Addr;
use crate::base::budgets::Budgets;
use crate::base::time::{Nanos, Window};
use crate::base::timings::timed;
use crate::capture::{Content, Input};
use crate::config::{Inventory, Policy, Topology};
use crate::fabric::{Fabric, Knowledge};
use crate::ingest::{Argument, Plan};
use crate::model::Report;
use crate::observations::{Reduction, Selection};
use crate::summary::Extras;
use crate::{digest, summary, track};
use anyhow::{Result, anyhow, bail, ensure};
use std::io::Read;
use std::sync::{Arc, atomic::AtomicU64};

pub struct Session {
    pub plan: Plan,
    pub selection: Selection,
    options: track::Options,
    knowledge: Knowledge,
    has_policy: bool,
    policy_is_a_file: bool,
    bytes_read: Arc<AtomicU64>,
}

fn knowledge(context: &Context, reading: &Reading) -> Result<Knowledge> {
    Ok(Knowledge {
        policy: context.policy.as_deref().map(Policy::read).transpose()?.or(context.profile.map(Policy::of)).unwrap_or_default(),
        topology: context.topology.as_deref().map(Topology::read).transpose()?.unwrap_or_default(),
        inventory: context.hosts.as_deref().map(Inventory::read).transpose()?.unwrap_or_default(),
        link_speed: reading.link_speed,
        separate: reading.separate,
        budgets: Budgets::default(),
    })
}

fn addresses(host: &str, inventory: &Inventory) -> Result<Vec<Addr>> {
    let mut named: Vec<Addr> = inventory.addresses_of(host).collect();
    if named.is_empty() {
        named.push(host.parse().map_err(|error| anyhow!("--host: {error}, or a name from --hosts"))?);
    }
    Ok(named)
}

pub enum Opened {
    Captures(Box<Session>),
    Json { name: String, text: String },
}

impl Session {
    pub fn open(inputs: &Inputs, context: &Context) -> Result<Self> {
        Self::new(inputs, context, None, Arc::default())
    }

    /// For a command that also takes one JSON file. A pipe can be opened only once, so what it holds is told here.
    pub fn open_either(inputs: &Inputs, context: &Context) -> Result<Opened> {
        let bytes_read = Arc::default();
        let only = match &inputs.captures[..] {
            [path] if inputs.point.is_empty() && !path.is_dir() => Some(Input::open(path, &bytes_read)?),
            _ => None,
        };
        if let Some(input) = only.as_ref().filter(|input| input.content == Content::Json) {
            let mut bytes = Vec::new();
            input
                .read()
                .and_then(|stream| stream.into_stream().read_to_end(&mut bytes))
                .map_err(|error| anyhow!("{}: {error}", input.name))?;
            return Ok(Opened::Json { name: input.name.clone(), text: encoding_rs::UTF_8.decode(&bytes).0.into_owned() });
        }
        Self::new(inputs, context, only, bytes_read).map(Box::new).map(Opened::Captures)
    }

    /// `only` is the one input, if it is open already.
    fn new(inputs: &Inputs, context: &Context, only: Option<Input>, bytes_read: Arc<AtomicU64>) -> Result<Self> {
        let (reading, knowledge) = (&inputs.reading, knowledge(context, &inputs.reading)?);
        let hosts: Vec<Vec<Addr>> =
            reading.host.iter().map(|host| addresses(host, &knowledge.inventory)).collect::<Result<_>>()?;
        let arguments: Vec<Argument> = inputs
            .captures
            .iter()
            .map(|path| Argument { path: path.clone(), point: None })
            .chain(inputs.point.iter().cloned())
            .collect();
        let plan = match only {
            Some(input) => Plan::of(vec![(input, None)], reading.separate),
            None => Plan::open(&arguments, reading.separate, &bytes_read)?,
        };
        let resolve = |moment: Moment| match moment {
            Moment::Offset(offset) => plan.start().unwrap_or_default() + offset,
            Moment::Absolute(time) => time,
        };
        let range = Window::new(reading.from.map_or(Nanos::EARLIEST, resolve), reading.to.map_or(Nanos::LATEST, resolve));
        ensure!(range.start <= range.end, "--from lies after --to");
        if let Some(digest) = plan.digests.first() {
            ensure!(
                range == Window::ALL,
                "{}: a digest's time range is fixed; give --from and --to to `rocescope digest`",
                digest.name
            );
        }
        let options = track::Options {
            link_speed: reading.link_speed,
            usual_speed: knowledge.policy.speed,
            speeds: knowledge.topology.links.iter().filter_map(|link| Some((link.point.clone(), link.speed?))).collect(),
            range: Some(range).filter(|range| *range != Window::ALL),
            budgets: knowledge.budgets,
        };
        let selection = Selection { hosts: hosts.concat(), qpns: reading.qp.clone() };
        Ok(Self {
            plan,
            selection,
            options,
            knowledge,
            has_policy: context.policy.is_some() || context.profile.is_some(),
            policy_is_a_file: context.policy.is_some(),
            bytes_read,
        })
    }

    pub fn inventory(&self) -> &Inventory {
        &self.knowledge.inventory
    }

    pub fn require_captures(&self, command: &str) -> Result<()> {
        match self.plan.digests.first() {
            Some(digest) => bail!("{}: this is a digest, which has no frames; `{command}` needs the captures", digest.name),
            None => Ok(()),
        }
    }

    /// Whether a frame passes --from, --to, --host and --qp.
    pub fn admits(&self, arrival: &crate::ingest::Arrival<'_>) -> bool {
        let qpn = match arrival.packet.body {
            crate::decode::Body::Rdma(rdma) => Some(rdma.bth.dst_qpn),
            _ => None,
        };
        self.options.range.is_none_or(|range| range.contains(arrival.frame.time))
            && self.selection.has([arrival.packet.src, arrival.packet.dst], [qpn, None])
    }

    pub fn reduce(&self) -> Reduction {
        progress::showing(&self.bytes_read, self.plan.stored_len(), || track::reduce(&self.plan, &self.options))
    }

    fn reductions(&self) -> Result<Vec<Reduction>> {
        let mut all = digest::read_all(&self.plan.digests, &self.knowledge.budgets)?;
        all.push(self.reduce());
        Ok(all)
    }

    fn assemble(mut self, mut reductions: Vec<Reduction>, anonymizer: Option<&mut Anonymizer>) -> (Fabric, Selection) {
        if let Some(anonymizer) = anonymizer {
            reductions.iter_mut().for_each(|reduction| anonymizer.reduction(reduction));
            anonymizer.selection(&mut self.selection);
            anonymizer.topology(&mut self.knowledge.topology);
            anonymizer.inventory(&mut self.knowledge.inventory);
            if self.policy_is_a_file {
                self.knowledge.policy.name = anonymizer.file(&self.knowledge.policy.name);
            }
        }
        (Fabric::new(reductions, self.knowledge), self.selection)
    }

    pub fn fabric(self, anonymizer: Option<&mut Anonymizer>) -> Result<(Fabric, Selection)> {
        let reductions = self.reductions()?;
        Ok(self.assemble(reductions, anonymizer))
    }

    /// The checks are added if there is a policy.
    pub fn report(self, mut anonymizer: Option<Anonymizer>, extras: Extras) -> Result<Report> {
        let (reductions, checks) = (timed("read", || self.reductions())?, self.has_policy);
        timed("diagnose", || {
            let (fabric, selection) = self.assemble(reductions, anonymizer.as_mut());
            summary::summarize(fabric, &selection, Extras { checks, ..extras })
        })
    }
}
