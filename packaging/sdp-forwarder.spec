# Packs the tree that build.sh staged, which also defines `staged` and `forwarder_version`.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio

Name: sdp-forwarder
Version: %{forwarder_version}
Release: 1
Summary: Durable, batching forwarder for IBM SevOne Data Publisher
License: Unspecified
AutoReqProv: no
Requires: glibc >= 2.28
Requires: krb5-libs
Requires(pre): shadow-utils
Recommends: ca-certificates
Suggests: krb5-workstation
# Newer rpm looks for whatever provides a file's owner.
Provides: user(sdp-forwarder)
Provides: group(sdp-forwarder)

%description
Takes points from SDP, keeps them in a crash-safe queue on disk, and delivers
them, singly or in batches, to Kafka, Pulsar, Azure Event Hubs, Elasticsearch,
Splunk or Parquet files.

%install
mkdir -p "%{buildroot}"
cp -a "%{staged}/." "%{buildroot}/"

%pre
getent group sdp-forwarder >/dev/null || groupadd --system sdp-forwarder
getent passwd sdp-forwarder >/dev/null ||
    useradd --system --gid sdp-forwarder --home-dir /var/lib/sdp-forwarder --no-create-home \
        --shell /usr/sbin/nologin --comment "SDP forwarder" sdp-forwarder

%post
# The package does not own the queue folder, so removing it leaves the queue.
[ -e /var/lib/sdp-forwarder ] ||
    install -d -o sdp-forwarder -g sdp-forwarder -m 0750 /var/lib/sdp-forwarder
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now sdp-forwarder.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    [ "$1" -eq 0 ] || systemctl try-restart sdp-forwarder.service || :
fi

%files
%defattr(-, root, root, -)
/usr/bin/sdp-forwarder
/usr/lib/systemd/system/sdp-forwarder.service
%dir %attr(0750, root, sdp-forwarder) /etc/sdp-forwarder
%config(noreplace) /etc/sdp-forwarder/config.yml
%config(noreplace) /etc/sdp-forwarder/environment
/usr/share/bash-completion/completions/sdp-forwarder
/usr/share/fish/vendor_completions.d/sdp-forwarder.fish
/usr/share/zsh/site-functions/_sdp-forwarder
%doc /usr/share/man/man1/sdp-forwarder.1.gz
%doc /usr/share/doc/sdp-forwarder
