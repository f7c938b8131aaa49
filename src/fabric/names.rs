//! Addresses and hosts as text, made once and shared among the many rows that repeat them.

use super::flows::Flows;
use crate::base::addr::Addr;
use crate::config::Inventory;
use crate::model::Name;
use rustc_hash::FxHashMap;

pub struct Names {
    addresses: FxHashMap<Addr, Name>,
    hosts: FxHashMap<Addr, Name>,
    /// For the few addresses that no flow has.
    inventory: Inventory,
}

impl Names {
    pub(super) fn new(flows: &Flows, inventory: &Inventory) -> Self {
        let mut addresses = FxHashMap::default();
        for address in flows.by_host_pair().flat_map(|flows| flows[0].ends()) {
            addresses.entry(address).or_insert_with(|| Name::from(address.to_string()));
        }
        let named =
            |(address, text): (&Addr, &Name)| (*address, inventory.host(*address).map_or_else(|| text.clone(), Name::from));
        Self { hosts: addresses.iter().map(named).collect(), addresses, inventory: inventory.clone() }
    }

    pub fn address(&self, address: Addr) -> Name {
        self.addresses.get(&address).map_or_else(|| address.to_string().into(), Name::clone)
    }

    /// The inventory's name for an address, else the address.
    pub fn host(&self, address: Addr) -> Name {
        let listed = || self.inventory.host(address).map(Name::from);
        self.hosts.get(&address).cloned().or_else(listed).unwrap_or_else(|| self.address(address))
    }
}
