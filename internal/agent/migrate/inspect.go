package migrate

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath/vxlan"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/api"
	"weave-cni/internal/node"
)

const (
	reportURL     = "http://127.0.0.1:6784/report"
	maxReportSize = 64 << 20 // it lists every peer's connections
)

// Find returns the old network's part of the node, and its range. Both are zero until it has come up.
func Find(host *node.Node, network string) (old move.Host, whole netip.Prefix) {
	if network == api.Flannel {
		return findFlannel(host)
	}
	bridge, _ := host.FindBridge(node.ClusterBridge) // one that cannot be read is not up
	if bridge.Index == 0 {
		return old, whole
	}
	addresses, _ := host.Addresses(bridge)
	old.Gateways = slices.DeleteFunc(addresses, func(a netip.Prefix) bool { return !a.Addr().Is4() })
	if len(old.Gateways) == 0 {
		return move.Host{}, whole
	}
	old.MTU = bridge.MTU
	return old, old.Gateways[0].Masked()
}

// Inspect adds to Find what the old network's daemon says. Version is empty if that does not answer.
func Inspect(host *node.Node, network string) api.OldNetwork {
	here, whole := Find(host, network)
	old := api.OldNetwork{Range: whole, MTU: here.MTU}
	if network == api.WeaveNet {
		old.Encrypted, _ = hasIPsec(host) // the report, or the DaemonSet, tells it too
		left, _ := findWeaveNet(host)     // the agent would fail in the same way, before it changed anything
		if err := checkRemovable(left); err != nil {
			old.Obstacles = append(old.Obstacles, err.Error())
		}
		if report, err := fetchReport(); err == nil {
			report.addTo(&old)
		}
	}
	return old
}

// A report is the part of Weave Net's that matters here.
type report struct {
	Version string
	Router  struct {
		Encryption     bool
		TrustedSubnets []netip.Prefix
		Peers          []struct {
			NickName string
			ShortID  uint32
		}
	}
	IPAM struct{ Range netip.Prefix }
}

func fetchReport() (r report, err error) {
	request, _ := http.NewRequest(http.MethodGet, reportURL, nil) // the URL is well formed
	request.Header.Set("Accept", "application/json")
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err != nil {
		return r, err
	}
	defer response.Body.Close()
	return r, json.NewDecoder(io.LimitReader(response.Body, maxReportSize)).Decode(&r)
}

func (r report) addTo(old *api.OldNetwork) {
	old.Version, old.Encrypted, old.Trusted = r.Version, r.Router.Encryption, r.Router.TrustedSubnets
	if r.IPAM.Range.IsValid() {
		old.Range = r.IPAM.Range
	}
	byID := map[uint32]string{}
	for _, peer := range r.Router.Peers {
		old.Peers, byID[peer.ShortID] = append(old.Peers, peer.NickName), peer.NickName
	}
	const idBits = 12 // a VNI of Weave Net's is the IDs of the receiver and of the sender
	for _, vni := range vxlan.VNIs() {
		if to, from := byID[vni>>idBits], byID[vni&(1<<idBits-1)]; to != "" && from != "" {
			old.Obstacles = append(old.Obstacles, fmt.Sprintf("Weave Net uses our VNI %d from %s to %s; "+
				"delete its pod on either node, so that it picks another", vni, from, to))
		}
	}
}

// IsPortFree reports whether a UDP port could be bound.
func IsPortFree(port uint16) bool {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{Port: int(port)})
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// HasEnded reports whether no process of the old network is left. Its Pod may have been deleted by force.
// It tries the router's TCP port, since the UDP one becomes that of our WireGuard.
func HasEnded(network string) bool {
	if network != api.WeaveNet {
		return true
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{Port: cluster.DefaultPort})
	return err == nil && listener.Close() == nil
}
