# shellcheck shell=bash
# Part of kube-lab: programs and images.

cmd_install() {
	"$LAB/../../scripts/need" ip iptables nft jq openssl unshare nsenter sysctl
	[[ $CONTAINERD =~ ^(debian|v2\.[0-9.]+)$ ]] || die "KUBE_LAB_CONTAINERD must be debian or v2.x.y"
	mkdir -p "$CACHE"
	once kubernetes fetch_kubernetes
	once debian fetch_debian
	once images build_images
	[[ $CONTAINERD == debian ]] || once "containerd-$CONTAINERD" build_containerd
}

# once NAME FUNCTION: have FUNCTION fill $CACHE/NAME, unless it has already.
once() {
	local dir=$CACHE/$1
	[[ ! -e $dir/.complete ]] || return 0
	log "installing $1"
	rm -rf "$dir"
	"$2" "$dir"
	touch "$dir/.complete"
}

fetch_kubernetes() {
	command -v micromamba >/dev/null || die "micromamba is missing: it fetches Kubernetes and etcd from conda-forge; put it in PATH"
	micromamba create -q -y -p "$1" --override-channels -c conda-forge \
		kubernetes-{server,node,client}="$KUBE_VERSION" etcd
}

# Unpacked rather than installed, so that the host gains no service and no /opt/cni.
fetch_debian() {
	unpack_packages "$1" containerd runc busybox-static || die "cannot run without Debian's containerd, runc and busybox-static"
}

build_containerd() {
	CGO_ENABLED=0 GOBIN=$1 go install -tags no_btrfs,no_devmapper,no_zfs \
		github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2,ctr}@"$CONTAINERD"
}

build_images() {
	local fs=$1/rootfs applet
	mkdir -p "$fs"/{bin,etc,tmp}
	chmod 1777 "$fs/tmp"
	cp "$CACHE/debian/bin/busybox" "$fs/bin/"
	for applet in $("$fs/bin/busybox" --list); do
		[[ -e $fs/bin/$applet ]] || ln -s busybox "$fs/bin/$applet"
	done
	echo 'root:x:0:0::/:/bin/sh' >"$fs/etc/passwd"
	pack_image localhost/pause:lab "$fs" "$1/pause.tar" /bin/sleep inf
	pack_image localhost/busybox:lab "$fs" "$1/busybox.tar" /bin/sh
	rm -r "$fs"
}

# pack_image NAME DIR OUT.tar [ENTRYPOINT...]
pack_image() (
	local name=$1 dir=$2 out=$3 digest
	shift 3
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	tar -C "$dir" --sort=name --owner=0 --group=0 --mtime=@0 -cf "$work/layer.tar" .
	digest=$(sha256sum <"$work/layer.tar")
	{ (($# == 0)) || printf '%s\n' "$@"; } |
		jq -Rn --arg arch "$(dpkg --print-architecture)" --arg layer "sha256:${digest%% *}" '{
			os: "linux", architecture: $arch, rootfs: {type: "layers", diff_ids: [$layer]},
			config: {Env: ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"], Entrypoint: [inputs]}
		}' >"$work/config.json"
	jq -n --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' \
		>"$work/manifest.json"
	tar -C "$work" -cf "$out" manifest.json config.json layer.tar
)

import_image() {
	in_node "$1" env CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1 \
		ctr -n k8s.io images import - <"$2" >/dev/null
}

cmd_load() {
	[[ -f ${1:-} ]] || die "usage: load IMAGE.tar"
	need_lab
	local node
	for node in $(nodes); do
		if running "$node"; then import_image "$node" "$1"; else log "skipped $node: stopped"; fi
	done
}
