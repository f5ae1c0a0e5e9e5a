//! The planner, against a model of the engine.

use proptest::prelude::*;
use proptest::sample::Index;
use rkind::model::api::Role;
use rkind::model::host::Host;
use rkind::model::inventory::{BoundVolume, Marks, State};
use rkind::model::manifest::Request;
use rkind::model::plan::{Blocked, Plan, Policy, Step, forecast, next_stage};

use crate::fixtures::{desire_on, request, seeded};
use crate::world::World;

fn spec(control_planes: usize, workers: usize, port: u16, gate: bool, label: u8, stopped: bool) -> Request {
    let extras = format!("labels: {{n: v{label}}}, extraPortMappings: [{{containerPort: {port}}}]");
    let nodes = format!(
        "[{{role: control-plane, replicas: {control_planes}, {extras}}}, {{role: worker, replicas: {workers}, {extras}}}]"
    );
    request(&format!("{{version: '1.34', stopped: {stopped}, featureGates: {{A: {gate}}}, nodes: {nodes}}}"))
}

fn shape(control_planes: usize, workers: usize) -> Request {
    spec(control_planes, workers, 80, true, 0, false)
}

fn plan(world: &World, request: &Request, policy: &Policy) -> Plan {
    let seen = world.observe();
    forecast(&desire_on(request, &Host::default(), &seen).0, &seen, policy)
}

#[derive(Debug, PartialEq)]
enum End {
    Converged,
    Blocked(Blocked),
    Cut(Step),
}

/// The loop, with a check before each step that it destroys nothing unasked.
fn apply(world: &mut World, request: &Request, policy: &Policy, moves: usize) -> (End, Vec<Step>) {
    world.moves_left = moves;
    let mut done = Vec::new();
    let desired = desire_on(request, &Host::default(), &world.observe()).0;
    if let Some(blocked) = forecast(&desired, &world.observe(), policy).blocked.pop() {
        return (End::Blocked(blocked), done);
    }
    for _ in 0..200 {
        let seen = world.observe();
        let stage = match next_stage(&desired, &seen, policy) {
            Ok(stage) if stage.is_empty() => return (End::Converged, done),
            Ok(stage) => stage,
            Err(mut blocked) => return (End::Blocked(blocked.remove(0)), done),
        };
        for step in &stage {
            match step {
                Step::Wipe { .. } => assert!(policy.allow_data_loss || seen.scratch.is_some(), "wiped unasked"),
                Step::Forget(name) => {
                    assert!(!seen.nodes.get(name).is_some_and(|node| node.has_data), "forgot {name}, which has data")
                }
                Step::Remove(name) => {
                    assert!(desired.node(name).is_none(), "removed {name}, which is wanted");
                    assert!(
                        policy.allow_data_loss || world.volumes.iter().all(|volume| volume.node.as_ref() != Some(name)),
                        "removed a bound volume"
                    );
                }
                _ => {}
            }
            if world.execute(step, &desired, &seen, policy).is_err() {
                return (End::Cut(step.clone()), done);
            }
            done.push(step.clone());
        }
    }
    panic!("no end after {done:#?}");
}

fn running(request: &Request) -> World {
    let mut world = World::default();
    assert_eq!(apply(&mut world, request, &Policy::default(), usize::MAX).0, End::Converged);
    world
}

fn lose(world: &mut World, name: &str) {
    world.truth.nodes.remove(name);
}

#[derive(Clone, Debug, proptest_derive::Arbitrary)]
enum Fault {
    Stop,
    Pause,
    RemoveContainer,
    LoseData,
    LoseAll,
    RemoveBalancer,
    Expire,
    DeleteObject,
    Bind,
}

fn inflict(world: &mut World, fault: &Fault, victim: Index) {
    let names: Vec<String> =
        world.truth.nodes.iter().filter(|(_, node)| node.container.is_some()).map(|(name, _)| name.clone()).collect();
    let Some(name) = names.get(victim.index(names.len().max(1))) else { return };
    let is_running = world.node(name).is(State::Running);
    match fault {
        Fault::Stop if is_running => world.set_state(name, State::Stopped),
        Fault::Pause if is_running => world.set_state(name, State::Paused),
        Fault::Stop | Fault::Pause => {}
        Fault::RemoveContainer => world.node(name).container = None,
        Fault::LoseData => {
            let node = world.node(name);
            (node.container, node.has_data, node.marks) = (None, false, Some(Marks::default()));
        }
        Fault::LoseAll => lose(world, name),
        Fault::RemoveBalancer => world.truth.balancer = None,
        Fault::Expire => {
            world.node(name).marks.iter_mut().for_each(|marks| marks.certificates_expiring = marks.applied.is_some())
        }
        Fault::DeleteObject => drop(world.objects.remove(name)),
        Fault::Bind if world.node(name).is_provisioned() => {
            world.volumes.push(BoundVolume { claim: "a/b".into(), node: Some(name.clone()), path: "/var/b".into() })
        }
        Fault::Bind => {}
    }
}

#[derive(Clone, Debug)]
struct Edit(usize, usize, u16, bool, u8, bool);

impl Edit {
    fn request(&self) -> Request {
        spec(self.0, self.1, self.2, self.3, self.4, self.5)
    }
}

fn edits() -> impl Strategy<Value = Edit> {
    (
        prop::sample::select(vec![1, 1, 2, 3, 3, 5]),
        0..3usize,
        80..82u16,
        any::<bool>(),
        0..2u8,
        prop::bool::weighted(0.1),
    )
        .prop_map(|(control_planes, workers, port, gate, label, stopped)| {
            Edit(control_planes, workers, port, gate, label, stopped)
        })
}

fn faults() -> impl Strategy<Value = Vec<(Fault, Index)>> {
    prop::collection::vec(any::<(Fault, Index)>(), 0..3)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_history_converges_with_its_quorum_and_its_data(history in prop::collection::vec((edits(), prop_oneof![0..40usize, Just(usize::MAX)], faults()), 1..5), last in edits()) {
        let (mut world, last) = (World::default(), last.request());
        for (run, (edit, moves, faults)) in history.iter().enumerate() {
            apply(&mut world, &edit.request(), &Policy { run: run.to_string(), ..Policy::default() }, *moves);
            faults.iter().for_each(|(fault, victim)| inflict(&mut world, fault, *victim));
        }
        let mut policy = Policy { run: "last".into(), ..Policy::default() };
        let (mut end, mut done) = apply(&mut world, &last, &policy, usize::MAX);
        if let End::Blocked(reason) = &end {
            let voters: Vec<_> = world.members.iter().filter(|member| !member.learner).collect();
            let surviving = voters.iter().filter(|member| world.truth.node_of(member).is_some()).count();
            let is_due = match reason {
                Blocked::BoundVolume { node, .. } => world.volumes.iter().any(|volume| volume.node.as_ref() == Some(node)),
                _ => surviving * 2 <= voters.len(),
            };
            prop_assert!(is_due, "blocked without cause: {reason}");
            policy.allow_data_loss = true;
            (end, done) = apply(&mut world, &last, &policy, usize::MAX);
        }
        prop_assert_eq!(end, End::Converged, "after {:#?}", done);
        if !last.spec.stopped {
            let control_planes = last.spec.count(Role::ControlPlane);
            prop_assert!(world.members.len() == control_planes && world.observe().etcd.unwrap().iter().all(|member| member.healthy && !member.learner));
            prop_assert_eq!(world.truth.nodes.len(), control_planes + last.spec.count(Role::Worker));
            prop_assert!(world.objects.keys().eq(world.truth.nodes.keys()));
            prop_assert_eq!(world.truth.balancer.is_some(), control_planes > 1);
        }
    }

    #[test]
    fn the_forecast_of_an_edit_is_what_is_then_done(before in edits(), after in edits()) {
        let (mut world, after) = (running(&before.request()), after.request());
        let policy = Policy { run: "next".into(), ..Policy::default() };
        let shown = |steps: &mut dyn Iterator<Item = &Step>| steps.filter(|step| !matches!(step, Step::Await(_))).map(Step::to_string).collect::<Vec<_>>();
        let forecast = plan(&world, &after, &policy);
        let (end, done) = apply(&mut world, &after, &policy, usize::MAX);
        prop_assert_eq!(end, End::Converged);
        prop_assert_eq!(shown(&mut forecast.steps()), shown(&mut done.iter()));
    }
}

#[test]
fn plans() {
    let mut text = String::new();
    let mut show = |title: &str, world: &World, request: &Request| {
        let plan = plan(world, request, &Policy { run: "next".into(), ..Policy::default() });
        let stages = plan.stages.iter().map(|stage| stage.iter().map(Step::to_string).collect::<Vec<_>>().join(" | "));
        let lines: Vec<String> =
            stages.chain(plan.blocked.iter().map(|blocked| format!("BLOCKED {blocked}"))).collect();
        text += &format!("# {title}\n{}\n\n", lines.join("\n"));
    };
    let (one, three) = (running(&shape(1, 1)), running(&shape(3, 0)));
    show("a new cluster", &World::default(), &shape(3, 1));
    show("no change", &three, &shape(3, 0));
    show("two more workers", &one, &shape(1, 3));
    show("no workers", &one, &shape(1, 0));
    show("one control plane to three", &one, &shape(3, 1));
    show("three control planes to one", &three, &shape(1, 0));
    show("a label", &one, &spec(1, 1, 80, true, 1, false));
    show("a port", &one, &spec(1, 1, 81, true, 0, false));
    show("a feature gate", &one, &spec(1, 1, 80, false, 0, false));
    show("another family", &one, &request("{version: '1.34', networking: {ipFamily: dual}}"));
    for lost in 1..=3 {
        let mut world = three.clone();
        ["dev-control-plane3", "dev-control-plane2", "dev-control-plane"][..lost]
            .iter()
            .for_each(|name| lose(&mut world, name));
        show(&format!("{lost} of three control planes lost"), &world, &shape(3, 0));
    }
    let mut world = one.clone();
    world.volumes.push(BoundVolume {
        claim: "default/data".into(),
        node: Some("dev-worker".into()),
        path: "/var/data".into(),
    });
    show("a worker with a bound volume", &world, &shape(1, 0));
    world.node("dev-worker").container = None;
    show("the same, without its container", &world, &shape(1, 0));
    world.truth.foreign = true;
    show("a cluster of kind's", &world, &shape(1, 1));
    show("another owner", &one, &Request { owner: Some("team/dev".into()), ..shape(1, 1) });
    insta::assert_snapshot!(text);
}

#[test]
fn a_jump_that_would_leave_a_pinned_worker_too_far_behind_is_refused_at_its_start() {
    let at =
        |version| request(&format!("{{version: '{version}', nodes: [{{}}, {{role: worker, image: 'node:v1.30.1'}}]}}"));
    let inventory = running(&at("1.30")).observe();
    let problems = |version| crate::fixtures::desire_on(&at(version), &Default::default(), &inventory).1.len();
    assert_eq!([problems("1.33"), problems("1.34")], [0, 1]);
}

#[test]
fn a_jump_of_several_minors_goes_through_each_stock_image() {
    let (mut world, target) = (running(&request("{version: '1.32'}")), request("{version: '1.34'}"));
    let mut upgrades = Vec::new();
    for _ in 0..3 {
        let (end, done) = apply(&mut world, &target, &Policy::default(), usize::MAX);
        assert_eq!(end, End::Converged);
        upgrades.extend(done.iter().map(Step::to_string).filter(|step| step.contains("upgrade")));
    }
    assert_eq!(
        upgrades,
        ["v1.33.12", "v1.34.11"].map(|version| format!("reconfigure dev-control-plane: upgrade to {version}"))
    );
}
