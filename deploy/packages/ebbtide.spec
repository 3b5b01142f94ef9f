# build.sh has laid out the files, and gives the macros.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: ebbtide
Version: %{version_built}
Release: 1
Summary: Cluster scheduler that knows what computing costs
License: Apache-2.0
Recommends: ca-certificates

%description
It replays a job log against a tariff, steers Slurm or Kubernetes, and runs jobs itself.

%package commands
Summary: The commands of Slurm and CraneSched, for a cluster that ebbtide runs
Requires: ebbtide = %{version}-%{release}
Conflicts: slurm

%description commands
It has sbatch, srun, squeue and the others. A site that steers its own Slurm does not need it.

%install
cp -a %{staged}/ebbtide/. %{staged}/ebbtide-commands/. %{buildroot}

%post -f %{_sourcedir}/installed.sh

%preun -f %{_sourcedir}/removing.sh

%files -f %{staged}/ebbtide.files
%dir /etc/ebbtide
%dir /usr/share/doc/ebbtide
%dir /usr/share/ebbtide

%files commands -f %{staged}/ebbtide-commands.files
