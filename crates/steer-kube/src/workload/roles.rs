//! The gangs of a RayCluster, a JobSet and a LeaderWorkerSet, each as the PodGroup that it amounts to.

use ebbtide_core::Job;
use serde_json::{Value, json};

use crate::names;
use crate::objects::{Constraint, GroupSpec, Labels, Pod, SubgroupSpec};

#[derive(Debug, PartialEq)]
pub(crate) struct Roles {
    pub(crate) group: GroupSpec,
    kind: Kind,
}

#[derive(Debug, PartialEq)]
enum Kind {
    Ray,
    JobSet,
    LeaderWorkers(Segments),
}

/// How the pods of a LeaderWorkerSet's group are cut up, by their index. The leader's is 0.
#[derive(Debug, PartialEq)]
struct Segments {
    size: u32,
    /// 1 if the workers alone fill whole segments.
    offset: u32,
    has_leader: bool,
}

impl Segments {
    fn name_for(&self, index: u32) -> String {
        match index {
            0 if !self.has_leader => "leader".into(),
            _ => format!("segment-{}", index.saturating_sub(self.offset) / self.size),
        }
    }
}

impl Roles {
    /// `None` for any other kind of owner. The error is a sentence for the pod's owner.
    pub(super) fn of(
        kind: &str,
        annotations: &Labels,
        spec: &Value,
    ) -> Result<Option<Roles>, String> {
        let owner = json!({ "metadata": { "annotations": annotations } });
        let roles = match kind {
            "RayCluster" => Some(ray_cluster(spec)),
            "JobSet" => job_set(&owner, spec),
            "LeaderWorkerSet" => leader_worker_set(&owner, spec),
            _ => return Ok(None),
        };
        let mut roles = roles.ok_or(format!(
            "Its {kind} has more than {} parts.",
            Job::MOST_GROUPS
        ))?;
        roles.group.topology_constraint = constraint(&[&owner], names::PLACEMENT);
        Ok(Some(roles))
    }

    /// Which of the owner's gangs the pod is in, if it has several.
    pub(super) fn gang_of<'a>(&self, pod: &'a Pod) -> Option<&'a String> {
        let is_divided = matches!(self.kind, Kind::LeaderWorkers(_));
        pod.spec
            .labels
            .get("leaderworkerset.sigs.k8s.io/group-index")
            .filter(|_| is_divided)
    }

    pub(crate) fn subgroup_of(&self, pod: &Pod) -> Option<String> {
        let label = |key: &str| pod.spec.labels.get(key);
        match &self.kind {
            Kind::Ray => label("ray.io/group").cloned(),
            Kind::JobSet => Some(format!(
                "{}/{}",
                label("jobset.sigs.k8s.io/replicatedjob-name")?,
                label("jobset.sigs.k8s.io/job-index")?
            )),
            Kind::LeaderWorkers(segments) => Some(
                segments.name_for(
                    label("leaderworkerset.sigs.k8s.io/worker-index")?
                        .parse()
                        .ok()?,
                ),
            ),
        }
    }

    /// Whether its first pod goes ahead alone, and is of no use without the others.
    pub(crate) fn needs_its_latecomers(&self) -> bool {
        matches!(self.kind, Kind::LeaderWorkers(_)) && self.group.min_sub_group.is_some()
    }

    /// Whether pods come and go as they like once it runs.
    pub(crate) fn scales(&self) -> bool {
        self.kind == Kind::Ray
    }
}

fn ray_cluster(spec: &Value) -> Roles {
    let part = |name: &str, min_member, own: &Value| SubgroupSpec {
        name: name.into(),
        min_member,
        topology_constraint: constraint(&[&own["template"]], names::PLACEMENT),
        ..SubgroupSpec::default()
    };
    let workers = list(&spec["workerGroupSpecs"]).iter().map(|own| {
        let replicas = match count(&own["minReplicas"]).unwrap_or(0) {
            _ if own["suspend"] == true => 0,
            0 if spec["enableInTreeAutoscaling"] != true => count(&own["replicas"]).unwrap_or(0),
            least => least,
        };
        let pods = replicas.saturating_mul(count(&own["numOfHosts"]).unwrap_or(1));
        part(own["groupName"].as_str().unwrap_or_default(), pods, own)
    });
    let head = part("headgroup", 1, &spec["headGroupSpec"]);
    Roles {
        group: GroupSpec {
            sub_groups: [head].into_iter().chain(workers).collect(),
            ..GroupSpec::default()
        },
        kind: Kind::Ray,
    }
}

fn job_set(owner: &Value, spec: &Value) -> Option<Roles> {
    let jobs = list(&spec["replicatedJobs"]);
    let mut sub_groups = Vec::new();
    for job in jobs {
        let name = job["name"].as_str().unwrap_or_default();
        let template = &job["template"];
        let at_once = count(&template["spec"]["parallelism"]).unwrap_or(1);
        let at_once = at_once.min(count(&template["spec"]["completions"]).unwrap_or(at_once));
        sub_groups.push(SubgroupSpec {
            name: name.into(),
            ..SubgroupSpec::default()
        });
        for index in 0..count(&job["replicas"]).unwrap_or(1) {
            (sub_groups.len() < Job::MOST_GROUPS).then_some(())?;
            sub_groups.push(SubgroupSpec {
                name: format!("{name}/{index}"),
                parent: name.into(),
                min_member: number(&[template], names::MIN_MEMBER).unwrap_or(at_once),
                topology_constraint: constraint(&[template], names::PLACEMENT),
                min_sub_group: None,
            });
        }
    }
    // The others are made only once these run.
    let at_first = match spec["startupPolicy"]["startupPolicyOrder"] == "InOrder" {
        true => 1,
        false => jobs
            .iter()
            .filter(|job| list(&job["dependsOn"]).is_empty())
            .count() as u32,
    };
    let min_sub_group = u16::try_from(number(&[owner], names::MIN_MEMBER).unwrap_or(at_first)).ok();
    Some(Roles {
        group: GroupSpec {
            sub_groups,
            min_sub_group,
            ..GroupSpec::default()
        },
        kind: Kind::JobSet,
    })
}

fn leader_worker_set(owner: &Value, spec: &Value) -> Option<Roles> {
    let template = &spec["leaderWorkerTemplate"];
    let sources = [owner, &template["workerTemplate"]];
    let pods = count(&template["size"]).unwrap_or(1).max(1);
    let policy = &template["subGroupPolicy"];
    let size = count(&policy["subGroupSize"]).or(number(&sources, names::SEGMENT_SIZE));
    let size = size.unwrap_or(pods).max(1);
    // In these cases the workers are made only once their leader has a node.
    let leader_goes_first = spec["startupPolicy"] == "LeaderReady"
        || annotation(&[owner], "leaderworkerset.sigs.k8s.io/exclusive-topology").is_some();
    let segments = Segments {
        size,
        offset: u32::from((pods - 1).is_multiple_of(size)),
        has_leader: !leader_goes_first && policy["subGroupPolicyType"] != "LeaderExcluded",
    };
    (pods / size < Job::MOST_GROUPS as u32 && pods <= u16::MAX.into()).then_some(())?;
    let mut sub_groups: Vec<SubgroupSpec> = Vec::new();
    for name in (0..pods).map(|index| segments.name_for(index)) {
        match sub_groups.last_mut() {
            Some(last) if last.name == name => last.min_member += 1,
            _ if name == "leader" => sub_groups.push(SubgroupSpec {
                name,
                min_member: 1,
                ..SubgroupSpec::default()
            }),
            _ => sub_groups.push(SubgroupSpec {
                name,
                parent: "segments".into(),
                min_member: 1,
                topology_constraint: constraint(&sources, names::SEGMENT_PLACEMENT),
                min_sub_group: None,
            }),
        }
    }
    if pods > 1 || segments.has_leader {
        sub_groups.push(SubgroupSpec {
            name: "segments".into(),
            ..SubgroupSpec::default()
        });
    }
    Some(Roles {
        group: GroupSpec {
            sub_groups,
            min_sub_group: leader_goes_first.then_some(1),
            ..GroupSpec::default()
        },
        kind: Kind::LeaderWorkers(segments),
    })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn count(value: &Value) -> Option<u32> {
    Some(value.as_u64()?.try_into().unwrap_or(u32::MAX))
}

/// Of the first object or template that has it.
fn annotation<'a>(sources: &[&'a Value], key: &str) -> Option<&'a str> {
    sources
        .iter()
        .find_map(|own| own["metadata"]["annotations"][key].as_str())
}

fn number(sources: &[&Value], key: &str) -> Option<u32> {
    annotation(sources, key)?.parse().ok()
}

fn constraint(sources: &[&Value], keys: [&str; 2]) -> Constraint {
    Constraint::from_annotations(keys, |key| annotation(sources, key))
}
