package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/node"
	"weave-cni/internal/node/settings"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

// unrecordedNetwork is that of a pod whose container is not known. No runtime names it, so no GC takes the pod for garbage.
const unrecordedNetwork = "weave-adopted"

// An OldPod is one that the old network attached.
type OldPod struct {
	Veth     netutil.Link
	Addrs    []netip.Addr
	Record   cniconf.Cached // zero if the runtime has none
	Pod, UID string
}

// Adopt gives each pod a lease and a label, so that from then on it is listed, judged and deleted like ours. It enters no pod.
func Adopt(host *node.Node, pods []OldPod, gateways []netip.Prefix) error {
	if len(pods) == 0 {
		return nil
	}
	store, err := host.OpenStore(settings.DefaultDataDir, node.ClusterBridge)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		adoptErr := adopt(host, store, pod, gateways)
		if _, goneErr := host.LinkAt(pod.Veth.Index); adoptErr != nil && goneErr == nil {
			err = errors.Join(err, fmt.Errorf("adopt the pod behind %s: %w", pod.Veth.Name, adoptErr))
		}
	}
	slog.Info("adopted the old network's pods", "pods", len(pods))
	return errors.Join(err, store.Close())
}

func adopt(host *node.Node, store *ipam.Store, pod OldPod, gateways []netip.Prefix) error {
	label, request := describe(pod, gateways)
	if len(request.Pools) == 0 {
		return nil // no gateway leads to it, so it had no network
	}
	request.Link = host.LeaseLink(node.HostVeth{Link: pod.Veth})
	if _, err := store.Acquire(request); err != nil {
		return err
	}
	return host.Adopt(pod.Veth, label, request.Want)
}

// describe names the network "weave" for flannel's pods too, since that is the configuration with which their DEL will come.
func describe(pod OldPod, gateways []netip.Prefix) (label node.Label, request ipam.Request) {
	network := unrecordedNetwork
	if pod.Record.ContainerID != "" {
		network = "weave"
	}
	attachment := node.Identify(network, cmp.Or(pod.Record.ContainerID, pod.Veth.Name), cmp.Or(pod.Record.IfName, "eth0"))
	label = node.Label{
		Segment:     node.Segment{Network: network, Bridge: node.ClusterBridge, Hairpin: true, IsGateway: true, Masquerade: true},
		ContainerID: attachment.ContainerID, IfName: attachment.IfName, Store: node.StoreTag(settings.DefaultDataDir),
	}
	request.Holder = ipam.Holder{Attachment: attachment, Pod: pod.Pod, PodUID: pod.UID, Sandbox: pod.Record.NetNS}
	for _, addr := range pod.Addrs {
		i := slices.IndexFunc(gateways, func(gateway netip.Prefix) bool { return gateway.Contains(addr) })
		if i < 0 {
			continue
		}
		one := ipam.Range{Subnet: gateways[i].Masked(), First: addr, Last: addr, Gateway: gateways[i].Addr()}
		request.Pools, request.Want = append(request.Pools, ipam.Pool{one}), append(request.Want, addr)
		if !slices.Contains(label.Gateways, gateways[i]) {
			label.Gateways = append(label.Gateways, gateways[i])
		}
	}
	return label, request
}
