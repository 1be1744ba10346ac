#!/usr/bin/env bash
# init.sh ETCD_URL: runs in the guest, whose /dev/vdb is from build-drive, and makes it a cluster of one node with no pod network.
set -euo pipefail

mkdir /mnt/kubernetes
echo '/dev/vdb /mnt/kubernetes ext4 defaults 0 0' >>/etc/fstab
mount /mnt/kubernetes
ln -s /mnt/kubernetes/bin/* /usr/bin

# What Kubernetes' packages and its installation guide set up.
rm /etc/cni/net.d/*podman*
echo net.ipv4.ip_forward=1 >/etc/sysctl.d/kubernetes.conf
sysctl -qp /etc/sysctl.d/kubernetes.conf
cat >/etc/containerd/config.toml <<'END'
version = 2
root = "/mnt/kubernetes/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:lab"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = true}
END
cat >/etc/systemd/system/kubelet.service <<'END'
[Unit]
After=containerd.service
StartLimitIntervalSec=0
[Service]
Environment=GOGC=400
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
  --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
END
# The sandboxes' "sleep" ignores SIGTERM, and a shutdown would wait for it twice.
echo DefaultTimeoutStopSec=10s >>/etc/systemd/system.conf
systemctl --quiet enable kubelet
systemctl restart containerd

# Under emulation the control plane misses the deadlines of its probes and of leader election. The API server has deadlines
# of its own for starting, so it gets most of the processors, and all are spared what work they can be. There is no image of CoreDNS.
mkdir /root/patches
for name in kube-apiserver kube-controller-manager kube-scheduler; do
	echo "spec: {containers: [{name: $name, env: [{name: GOGC, value: '400'}]," \
		"livenessProbe: null, startupProbe: null, readinessProbe: null}]}" >"/root/patches/$name.yaml"
done
echo 'spec: {containers: [{name: kube-apiserver, resources: {requests: {cpu: 1500m}}}]}' >/root/patches/kube-apiserver-cpu.yaml
cat >/root/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {imagePullPolicy: Never, taints: [], ignorePreflightErrors: [ExternalEtcdVersion]}
patches: {directory: /root/patches}
skipPhases: [addon/coredns]
timeouts: {controlPlaneComponentHealthCheck: 15m, kubeletHealthCheck: 10m, kubernetesAPICall: 5m}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
encryptionAlgorithm: ECDSA-P256
etcd: {external: {endpoints: ["$1"]}}
apiServer: {extraArgs: [{name: watch-cache, value: "false"}, {name: enable-priority-and-fairness, value: "false"}]}
controllerManager: {extraArgs: [{name: leader-elect, value: "false"}, {name: controllers, value: "*,-garbagecollector,-resourcequota"}]}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
END
kubeadm init --config /root/kubeadm.yaml
