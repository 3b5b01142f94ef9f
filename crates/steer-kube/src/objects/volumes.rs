//! The volumes of a pod that have a say in where it runs.

use k8s_openapi::api::core::v1;

/// The CSI drivers that have taken over the older kinds of disk, by the provisioners of those.
const SUCCESSORS: [(&str, &str); 6] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
];

pub(super) fn driver_of_provisioner(provisioner: &str) -> &str {
    let known = SUCCESSORS.iter().find(|(old, _)| *old == provisioner);
    known.map_or(provisioner, |(_, driver)| driver)
}

/// The driver and the id of such a disk. A pod's volume and a persistent one have the same fields.
macro_rules! older_disk {
    ($source:expr) => {
        $crate::objects::volumes::first_with_driver([
            $source
                .aws_elastic_block_store
                .as_ref()
                .map(|own| &own.volume_id),
            $source.gce_persistent_disk.as_ref().map(|own| &own.pd_name),
            $source.azure_disk.as_ref().map(|own| &own.disk_uri),
            $source.cinder.as_ref().map(|own| &own.volume_id),
            $source.vsphere_volume.as_ref().map(|own| &own.volume_path),
            $source.portworx_volume.as_ref().map(|own| &own.volume_id),
        ])
    };
}
pub(super) use older_disk;

pub(super) fn first_with_driver(ids: [Option<&String>; 6]) -> Option<(String, String)> {
    let mut all = SUCCESSORS.iter().zip(ids);
    all.find_map(|((_, driver), id)| Some((driver.to_string(), id?.clone())))
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mount {
    /// As `NAMESPACE/NAME`. An ephemeral one must belong to the pod.
    Claim { key: String, is_ephemeral: bool },
    /// One that the pod names itself.
    Disk {
        /// Its driver and its id, if it counts towards a node's limit.
        attachment: Option<(String, String)>,
        /// Its id and whether it is only read, if pods on one node can share it only for reading.
        exclusive: Option<(String, bool)>,
    },
}

impl Mount {
    pub(super) fn of(volume: &v1::Volume, namespace: &str, pod: &str) -> Option<Mount> {
        let named = volume
            .persistent_volume_claim
            .as_ref()
            .map(|own| own.claim_name.clone());
        let made = volume
            .ephemeral
            .as_ref()
            .map(|_| format!("{pod}-{}", volume.name));
        if let Some(name) = named.or(made) {
            return Some(Mount::Claim {
                key: format!("{namespace}/{name}"),
                is_ephemeral: volume.ephemeral.is_some(),
            });
        }
        let exclusive = [
            volume
                .aws_elastic_block_store
                .as_ref()
                .map(|own| (format!("ebs {}", own.volume_id), None)),
            volume
                .gce_persistent_disk
                .as_ref()
                .map(|own| (format!("gce {}", own.pd_name), own.read_only)),
            volume
                .iscsi
                .as_ref()
                .map(|own| (format!("iscsi {}", own.iqn), own.read_only)),
            volume
                .rbd
                .as_ref()
                .map(|own| (format!("rbd {:?} {}", own.pool, own.image), own.read_only)),
        ];
        let exclusive = exclusive.into_iter().flatten().next();
        let exclusive = exclusive.map(|(id, read_only)| (id, read_only == Some(true)));
        let attachment = older_disk!(volume);
        (attachment.is_some() || exclusive.is_some()).then_some(Mount::Disk {
            attachment,
            exclusive,
        })
    }

    pub(crate) fn claim(&self) -> Option<&String> {
        match self {
            Mount::Claim { key, .. } => Some(key),
            Mount::Disk { .. } => None,
        }
    }
}
