//! `engine` and `ttl`.

use std::time::Duration;

use ipnet::IpNet;
use proptest::prelude::*;
use rkind::model::addressing::{overlap, ranges};
use rkind::model::api::{Cluster, EngineKind, Networking};
use rkind::model::engine_pod::{Layout, Ranges, Settings};
use rkind::model::placement::left_to_the_operator;
use rkind::model::resource::{ALLOW_DATA_LOSS, Permissions, allows_data_loss, time_left};
use serde_json::{Value, json};

use crate::fixtures::{HEADER, request, rkind, seeded};

fn resource(spec: &str) -> Cluster {
    let metadata = json!({"name": "dev", "namespace": "team", "creationTimestamp": "2027-01-01T00:00:00Z"});
    serde_json::from_value(json!({"metadata": metadata, "spec": request(spec).spec})).unwrap()
}

#[test]
fn a_pod_requests_what_its_nodes_may_use_and_is_placed_as_written() {
    let nodes = "[{role: control-plane, resources: {cpu: 2, memory: 2Gi}}, {role: worker, replicas: 2}]";
    let resource = resource(&format!(
        "{{nodes: {nodes}, engine: {{pod: {{tolerations: [{{key: '5', tolerationSeconds: 5}}]}}}}}}"
    ));
    let set =
        Layout::of(&resource, "dev").unwrap().stateful_set(&Settings::default(), &Ranges::apart_from(&[]).unwrap(), "");
    let pod: &Value = &set["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["resources"]["requests"], json!({"cpu": "2250m", "memory": "2688Mi"}));
    assert_eq!(pod["tolerations"], json!([{"key": "5", "tolerationSeconds": 5}]));
}

#[test]
fn the_operator_takes_both_fields_for_itself_if_it_is_allowed_to() {
    let resource = resource("{ttl: 2h, engine: {pod: {}}}");
    let admit = |kind| Permissions { engines: vec![kind], ..Permissions::default() }.admit(&resource);
    assert_eq!(left_to_the_operator(&resource.spec).len(), 2);
    assert_eq!(left_to_the_operator(&admit(EngineKind::Pod).unwrap().spec), []);
    assert!(admit(EngineKind::Remote).unwrap_err()[0].message.contains("may not use a `pod` engine"));
}

#[test]
fn a_resource_mounts_only_below_an_allowed_path() {
    let permissions = Permissions {
        host_paths: vec!["/srv/data".into()],
        engines: vec![EngineKind::Default],
        ..Permissions::default()
    };
    let admits = |path: &str| {
        let mut resource = resource("{nodes: [{extraMounts: [{hostPath: /a, containerPath: /a}]}]}");
        resource.spec.nodes[0].extra_mounts[0].host_path = path.into();
        permissions.admit(&resource).is_ok()
    };
    assert_eq!(
        ["/srv/data/a", "/srv/database", "/srv/data/../../etc", "srv/data"].map(admits),
        [true, false, false, false]
    );
}

#[test]
fn leave_to_lose_data_holds_for_one_generation() {
    let mut resource = resource("{}");
    resource.metadata.annotations = Some([(ALLOW_DATA_LOSS.to_owned(), "2".to_owned())].into());
    let allows = |generation| {
        resource.metadata.generation = Some(generation);
        allows_data_loss(&resource)
    };
    assert_eq!([1, 2, 3].map(allows), [false, true, false]);
}

#[test]
fn time_runs_from_the_creation_and_not_for_a_suspended_resource() {
    let left = |spec, now: &str| time_left(&resource(spec), now.parse().unwrap());
    assert_eq!(left("{ttl: 1h 30m}", "2027-01-01T01:00:00Z"), Some(Duration::from_secs(1800)));
    assert_eq!(left("{ttl: 1h}", "2027-01-02T00:00:00Z"), Some(Duration::ZERO));
    assert_eq!(
        [left("{}", "2028-01-01T00:00:00Z"), left("{ttl: 1h, suspend: true}", "2028-01-01T00:00:00Z")],
        [None; 2]
    );
}

#[test]
fn mistakes_name_their_field() {
    for (spec, field) in [
        ("{ttl: 0s}", "ttl"),
        ("{engine: {remote: {endpoint: 'unix:///run/docker.sock', tlsSecret: a}}}", "engine.remote.endpoint"),
        ("{engine: {remote: {endpoint: 'tcp://a:1', tlsSecret: other/a}}}", "engine.remote.tlsSecret"),
        ("{engine: {pod: {storage: 20}}}", "engine.pod.storage"),
        ("{engine: {pod: {}}, networking: {apiServerPort: 443}}", "networking.apiServerPort"),
    ] {
        let ran = rkind("validate -f -", format!("{HEADER}spec: {spec}"));
        assert!(ran.code == 1 && ran.stderr.contains(field), "{spec}: {}", ran.stderr);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn chosen_ranges_overlap_nothing(taken in prop::collection::vec((prop::sample::select(vec![10, 100, 172]), any::<u8>(), 12..25u8), 0..8)) {
        let range = |(first, second, length)| IpNet::new([first, second, 0, 0].into(), length).unwrap().trunc();
        let mut taken: Vec<IpNet> = taken.into_iter().map(range).collect();
        let (chosen, mut networking) = (Ranges::apart_from(&taken).unwrap(), Networking::default());
        chosen.fill(&mut networking);
        for own in [ranges(networking.pods())[0], ranges(networking.services())[0], chosen.engine] {
            prop_assert!(!taken.iter().any(|theirs| overlap(&own, theirs)));
            taken.push(own);
        }
    }
}
