package admission

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"weave-cni/internal/node"
)

// ErrNotOpen means that only the agent can admit a pod of that namespace.
var ErrNotOpen = errors.New("its namespace has a NetworkPolicy, or is newer than the agent's last record")

// An UncleanError names an address that may still have its last holder's connections.
type UncleanError struct{ Addr netip.Addr }

func (e UncleanError) Error() string {
	return fmt.Sprintf("the agent has not cleared %s for a new holder", e.Addr)
}

// A Pod is a new attachment.
type Pod struct {
	Namespace   string // "" outside Kubernetes, where no policy applies
	HostVeth    string
	MAC         net.HardwareAddr
	Addrs       []netip.Addr
	OtherBridge bool // policy does not judge it
}

// Tables are the agent's policy tables.
type Tables struct {
	conn         *nftables.Conn
	inet, bridge *nftables.Table // bridge is nil if the kernel lacks that family
	err          error
}

// OpenTables returns nil if there are none, so that nothing holds a pod back.
func OpenTables() (*Tables, error) {
	const timeout = 10 * time.Second // the library would wait for ever for the replies to some failed batches
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
		return c.SetDeadline(time.Now().Add(timeout))
	}))
	if err != nil {
		return nil, fmt.Errorf("connect to nftables: %w", err)
	}
	t := &Tables{conn: conn}
	t.bridge, _ = conn.ListTableOfFamily(node.PolicyTable, nftables.TableFamilyBridge)
	if t.inet, err = conn.ListTableOfFamily(node.PolicyTable, nftables.TableFamilyINet); err == nil {
		return t, nil
	}
	t.Close()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return nil, fmt.Errorf("read the nftables table %s: %w", node.PolicyTable, err)
}

// Close releases the socket.
func (t *Tables) Close() { _ = t.conn.CloseLasting() }

// Admits reports whether the tables let the pod pass packets.
func (t *Tables) Admits(p Pod) bool {
	switch {
	case t.bridge != nil && p.OtherBridge:
		return t.has(t.bridge, OtherBridges, linkKey(p.HostVeth))
	case t.bridge != nil:
		return t.has(t.bridge, Admitted, linkKey(p.HostVeth))
	}
	return p.OtherBridge || !slices.ContainsFunc(p.Addrs, func(a netip.Addr) bool { return !t.has(t.inet, Ingress+suffix(a), a.AsSlice()) })
}

// Admit does what the agent would for a pod that no policy selects, in one transaction, if the agent's record shows that to be safe.
func (t *Tables) Admit(p Pod) error {
	if p.OtherBridge {
		t.add(t.bridge, OtherBridges, linkKey(p.HostVeth), nil)
		return t.commit()
	}
	if p.Namespace != "" && !t.has(t.inet, OpenNamespaces, []byte(NamespaceKey(p.Namespace))) {
		return ErrNotOpen
	}
	for _, addr := range p.Addrs {
		if !t.has(t.inet, CleanAddresses+suffix(addr), addr.AsSlice()) {
			return UncleanError{addr}
		}
	}
	link := linkKey(p.HostVeth)
	t.add(t.bridge, Admitted, link, nil)
	t.add(t.bridge, NotIsolated, link, nil)
	t.add(t.bridge, OwnMACs, slices.Concat(link, p.MAC, []byte{0, 0}), nil)
	t.add(t.bridge, TakenMACs, p.MAC, nil)
	for _, addr := range p.Addrs {
		t.admitAddress(link, addr)
	}
	return t.commit()
}

func (t *Tables) admitAddress(link []byte, addr netip.Addr) {
	key, accept := addr.AsSlice(), &expr.Verdict{Kind: expr.VerdictAccept}
	clean := &nftables.Set{Table: t.inet, Name: CleanAddresses + suffix(addr)}
	t.err = errors.Join(t.err, t.conn.SetDeleteElements(clean, []nftables.SetElement{{Key: key}}))
	t.add(t.inet, Ingress+suffix(addr), key, accept)
	t.add(t.inet, Egress+suffix(addr), key, accept)
	t.add(t.inet, Itself+suffix(addr), slices.Concat(key, key), nil)
	t.add(t.bridge, Admitted+suffix(addr), slices.Concat(link, key), nil)
	if addr.Is6() && t.bridge != nil {
		const register, neighbourTarget = unix.NFT_REG32_00, 8
		t.conn.AddRule(&nftables.Rule{Table: t.bridge, Chain: &nftables.Chain{Name: OwnTargets}, Exprs: []expr.Any{
			&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: register},
			&expr.Cmp{Register: register, Data: link},
			&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: neighbourTarget, Len: net.IPv6len},
			&expr.Cmp{Register: register, Data: key},
			accept,
		}})
	}
}

// has takes a set that cannot be read as empty.
func (t *Tables) has(table *nftables.Table, set string, key []byte) bool {
	elements, _ := t.conn.GetSetElements(&nftables.Set{Table: table, Name: set})
	return slices.ContainsFunc(elements, func(e nftables.SetElement) bool { return slices.Equal(e.Key, key) })
}

func (t *Tables) add(table *nftables.Table, name string, key []byte, verdict *expr.Verdict) {
	if table != nil {
		set := &nftables.Set{Table: table, Name: name, IsMap: verdict != nil}
		t.err = errors.Join(t.err, t.conn.SetAddElements(set, []nftables.SetElement{{Key: key, VerdictData: verdict}}))
	}
}

func (t *Tables) commit() error {
	if t.err == nil {
		t.err = t.conn.Flush()
	}
	if t.err != nil {
		return fmt.Errorf("edit the nftables table %s: %w", node.PolicyTable, t.err)
	}
	return nil
}

func linkKey(name string) []byte {
	return append([]byte(name), make([]byte, unix.IFNAMSIZ-len(name))...)
}

func suffix(addr netip.Addr) string {
	if addr.Is4() {
		return "4"
	}
	return "6"
}
