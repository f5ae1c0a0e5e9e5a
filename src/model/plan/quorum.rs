//! When etcd can take a change. Each check returns the members that stand in the way.

use crate::model::inventory::Member;

fn voters(members: &[Member]) -> impl Iterator<Item = &Member> {
    members.iter().filter(|member| !member.learner)
}

fn unhealthy<'a>(members: impl Iterator<Item = &'a Member>) -> Vec<String> {
    members.filter(|member| !member.healthy).map(|member| member.name.clone()).collect()
}

pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

/// A newcomer raises the quorum and may then fail, so every voter has to be well.
pub fn before_adding(members: &[Member]) -> Vec<String> {
    unhealthy(voters(members))
}

/// Both the present members and those that stay must have a quorum.
pub fn before_removing(members: &[Member], id: &str) -> Vec<String> {
    let staying = || voters(members).filter(|member| member.id != id);
    let has_quorum =
        |group: Vec<&Member>| group.iter().filter(|member| member.healthy).count() >= majority(group.len());
    match (has_quorum(voters(members).collect()), has_quorum(staying().collect())) {
        (true, true) => Vec::new(),
        _ => unhealthy(voters(members)),
    }
}

/// Restarting a member that is down costs nothing. With one or two voters any restart is an outage,
/// which is accepted while the other is well.
pub fn before_restarting(members: &[Member], id: &str) -> Vec<String> {
    let others = || voters(members).filter(|member| member.id != id);
    let is_down = !voters(members).any(|member| member.id == id && member.healthy);
    let survives = others().filter(|member| member.healthy).count() >= majority(voters(members).count());
    if is_down || survives { Vec::new() } else { unhealthy(others()) }
}
