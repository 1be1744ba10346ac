package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

const subnetFile = "/run/flannel/subnet.env"

const flannelRules = `iptables -w -n -L FLANNEL-FWD >/dev/null 2>&1 || iptables-restore -n <<-END
	*nat
	-N FLANNEL-POSTRTG
	-A POSTROUTING -m comment --comment "flanneld masq" -j FLANNEL-POSTRTG
	-A FLANNEL-POSTRTG -m mark --mark 0x4000/0x4000 -j RETURN
	-A FLANNEL-POSTRTG -s %[1]s -d 10.244.0.0/16 -j RETURN
	-A FLANNEL-POSTRTG -s 10.244.0.0/16 -d %[1]s -j RETURN
	-A FLANNEL-POSTRTG ! -s 10.244.0.0/16 -d %[1]s -j RETURN
	-A FLANNEL-POSTRTG -s 10.244.0.0/16 ! -d 224.0.0.0/4 -j MASQUERADE --random-fully
	-A FLANNEL-POSTRTG ! -s 10.244.0.0/16 -d 10.244.0.0/16 -j MASQUERADE --random-fully
	COMMIT
	*filter
	-N FLANNEL-FWD
	-A FORWARD -m comment --comment "flanneld forward" -j FLANNEL-FWD
	-A FLANNEL-FWD -s 10.244.0.0/16 -j ACCEPT
	-A FLANNEL-FWD -d 10.244.0.0/16 -j ACCEPT
	COMMIT
	END
`

const flannelTunnel = `if ! ip link show flannel.1 >/dev/null 2>&1; then
		ip link add flannel.1 address 02:f1:00:00:00:0%[1]d mtu 1450 up type vxlan id 1 dstport 8472 local %[2]s nolearning
		ip address add 10.244.%[1]d.0/32 dev flannel.1
	fi
`

const flannelPeer = `ip neighbour replace 10.244.%[1]d.0 lladdr 02:f1:00:00:00:0%[1]d dev flannel.1
	bridge fdb replace 02:f1:00:00:00:0%[1]d dev flannel.1 dst %[2]s
	ip route replace 10.244.%[1]d.0/24 via 10.244.%[1]d.0 dev flannel.1 onlink
`

// flannelLease comes before all but the conflist. It borrows the kubelet's account.
const flannelLease = `until /lab/cache/kubernetes/bin/kubectl --kubeconfig /etc/kubernetes/kubelet.conf --cache-dir /run/standin-cache \
		annotate node node%d flannel.alpha.coreos.com/kube-subnet-manager=true; do sleep 3; done`

const flannelConflist = `{"name": "cbr0", "cniVersion": "0.3.1", "plugins": [
	{"type": "flannel"}, {"type": "portmap", "capabilities": {"portMappings": true}}]}`

func startFlannel(self int) error {
	script, mtu, isVXLAN := fmt.Sprintf(flannelRules, fmt.Sprintf("10.244.%d.0/24", self)), 1500, os.Args[len(os.Args)-1] == "vxlan"
	if isVXLAN {
		script, mtu = script+fmt.Sprintf(flannelTunnel, self, nodeAddr(self)), 1450
	}
	for _, peer := range peersOf(self) {
		if isVXLAN {
			script += fmt.Sprintf(flannelPeer, peer, nodeAddr(peer))
		} else {
			script += fmt.Sprintf("ip route replace 10.244.%d.0/24 via %s\n", peer, nodeAddr(peer))
		}
	}
	if err := install("flannel", "bridge", "host-local", "portmap", "loopback"); err != nil {
		return err
	}
	_, err := sh(`echo '%s' >/etc/cni/net.d/10-flannel.conflist
		%s
		%s
		mkdir -p /run/flannel
		printf 'FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.%d.1/24\nFLANNEL_MTU=%d\nFLANNEL_IPMASQ=true\n' >%s`,
		flannelConflist, fmt.Sprintf(flannelLease, self), script, self, mtu, subnetFile)
	return err
}

// flannelPlugin hands over to the reference bridge. Its ADD needs the file and no daemon, and its DEL needs neither.
func flannelPlugin(command string) error {
	self, mtu, config := 0, 0, struct{ SubnetFile string }{subnetFile}
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return err
	}
	text, err := os.ReadFile(config.SubnetFile)
	if err == nil {
		_, err = fmt.Sscanf(string(text), "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.%d.1/24\nFLANNEL_MTU=%d", &self, &mtu)
	}
	if err != nil && command == "ADD" {
		return err
	}
	bridge := exec.Command(pluginDir + "bridge")
	bridge.Stdin = strings.NewReader(fmt.Sprintf(`{"cniVersion": "0.3.1", "name": "cbr0", "type": "bridge", "mtu": %d, "hairpinMode": true,
		"isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.%d.0/24", "dataDir": "/run/standin",
		"routes": [{"dst": "10.244.0.0/16"}]}}`, mtu, self))
	output, err := bridge.Output()
	if err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	_, err = os.Stdout.Write(output)
	return err
}
