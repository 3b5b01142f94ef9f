//! What a pod has to do with shared GPUs: as one of their users, or as the pod that reserves one.

use ebbtide_core::Devices;
use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus};

use super::Labels;
use crate::names;

/// Of a pod that asks for a share.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Share {
    /// Whether its container reads which GPUs it has got.
    pub(crate) is_told: bool,
    /// The ConfigMap from which KAI's webhook has it read that.
    pub(crate) config_map: Option<String>,
}

impl Share {
    pub(crate) fn of(annotations: &Labels, spec: &PodSpec) -> Option<Share> {
        let (is_init, index, container) = sharing_container(annotations, spec)?;
        let prefix = annotations.get(names::KAI_CONFIG_MAP);
        let kind = if is_init { "i" } else { "" };
        let mut variables = container.env.iter().flatten();
        Some(Share {
            is_told: variables
                .any(|own| own.name == names::VISIBLE_DEVICES && own.value_from.is_some()),
            config_map: prefix.map(|prefix| format!("{prefix}-{kind}{index}")),
        })
    }
}

/// The container that gets the share, with whether it is an init container and its position.
pub(crate) fn sharing_container<'a>(
    annotations: &Labels,
    spec: &'a PodSpec,
) -> Option<(bool, usize, &'a Container)> {
    annotations
        .get(names::GPU_FRACTION)
        .or(annotations.get(names::GPU_MEMORY))?;
    let main = (0..)
        .zip(&spec.containers)
        .map(|(index, own)| (false, index, own));
    let init = (0..)
        .zip(spec.init_containers.iter().flatten())
        .map(|(index, own)| (true, index, own));
    let wanted = annotations.get(names::GPU_CONTAINER);
    main.chain(init)
        .find(|(.., own)| wanted.is_none_or(|name| *name == own.name))
}

/// What a pod's binding says that it has been given.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Grant {
    /// As the scheduler numbers the node's shared GPUs.
    pub(crate) devices: Devices,
    /// As the node names them.
    pub(crate) ids: String,
    /// How much of each.
    pub(crate) portion: String,
}

impl Grant {
    pub(super) fn take_from(annotations: &mut Labels) -> Grant {
        let ids = annotations.remove(names::GPU_DEVICES).unwrap_or_default();
        // Where nothing reserves a GPU, its number is its name.
        let numbers = annotations
            .remove(names::GPU_NUMBERS)
            .unwrap_or_else(|| ids.clone());
        let numbers = numbers.split(',').filter_map(|number| number.parse().ok());
        Grant {
            devices: numbers.filter(|&number| number < Devices::MOST).collect(),
            portion: annotations.remove(names::GPU_PORTION).unwrap_or_default(),
            ids,
        }
    }

    pub(crate) fn annotations(&self) -> Labels {
        let numbers = itertools::join(self.devices.iter(), ",");
        let all = [
            (names::GPU_DEVICES, self.ids.as_str()),
            (names::GPU_NUMBERS, &numbers),
            (names::GPU_PORTION, &self.portion),
            (names::RECEIVED, "Fraction"),
        ];
        all.map(|(key, value)| (key.into(), value.into())).into()
    }
}

/// Of a pod that holds a GPU for those that share it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reservation {
    /// The scheduler's for that GPU.
    pub(crate) number: u8,
    /// What the pod has found its GPU to be called, once it has.
    pub(crate) id: Option<String>,
}

impl Reservation {
    pub(super) fn of(labels: &Labels, status: &PodStatus) -> Option<Reservation> {
        let number = labels.get(names::RESERVED_GPU)?.parse().ok()?;
        let finder = status.init_container_statuses.iter().flatten().next();
        let end = finder.and_then(|own| own.state.as_ref()?.terminated.as_ref());
        let said = end
            .filter(|end| end.exit_code == 0)
            .and_then(|end| end.message.as_ref());
        Some(Reservation {
            number,
            id: said.map(|id| id.trim().into()),
        })
    }
}
