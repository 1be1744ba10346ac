package nftrace

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	tablePrefix = "weave-doctor-"
	holdChain   = "hold"
	replySuffix = "-reply"
	flagOwner   = 0x2 // NFT_TABLE_F_OWNER
	// holdPriority is just before source NAT, while the packet still has the client's address.
	holdPriority = 99
)

// hooks are in the kernel's order, and name our chains too.
var hooks = [...]string{"prerouting", "input", "forward", "output", "postrouting"}

// A table is our temporary one, which marks the flow's packets for tracing.
type table struct {
	name  string
	conn  *netlink.Conn
	batch *nftables.Conn // on the same socket
}

// addTable marks the packets at the start of each hook, so that the trace also shows which hook a packet is in.
func addTable(flow Flow) (*table, error) {
	t := &table{name: fmt.Sprintf("%s%08x", tablePrefix, rand.Uint32())}
	var err error
	t.batch, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(conn *netlink.Conn) error {
		t.conn = conn
		return nil
	}))
	if err != nil {
		return nil, err
	}
	if t.addOwned() != nil { // before Linux 5.12
		t.batch.AddTable(t.spec())
	}
	mark := []expr.Any{
		&expr.Immediate{Register: 1, Data: []byte{1}}, &expr.Meta{Key: expr.MetaKeyNFTRACE, SourceRegister: true, Register: 1},
	}
	for hook, name := range hooks {
		t.addChain(name, hook, math.MinInt32+1, append(flow.match(false), mark...))
		t.addChain(name+replySuffix, hook, math.MinInt32+1, append(flow.match(true), mark...))
	}
	if flow.Hold {
		t.addChain(holdChain, unix.NF_INET_POST_ROUTING, holdPriority, append(flow.match(false), &expr.Verdict{Kind: expr.VerdictDrop}))
	}
	if err := t.batch.Flush(); err != nil {
		_ = t.batch.CloseLasting()
		return nil, err
	}
	return t, nil
}

func (t *table) spec() *nftables.Table {
	return &nftables.Table{Name: t.name, Family: nftables.TableFamilyINet}
}

// addOwned ties the table to our socket, for which the library has no call.
// A firewall's reload then spares the table, and the kernel deletes it if we are killed.
func (t *table) addOwned() error {
	boundary := func(kind netlink.HeaderType) netlink.Message {
		return netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: []byte{0, 0, 0, unix.NFNL_SUBSYS_NFTABLES}}
	}
	add := request(unix.NFT_MSG_NEWTABLE, netlink.Create|netlink.Acknowledge, unix.NFPROTO_INET, func(e *netlink.AttributeEncoder) {
		e.String(unix.NFTA_TABLE_NAME, t.name)
		e.Uint32(unix.NFTA_TABLE_FLAGS, flagOwner)
	})
	_, err := t.conn.SendMessages([]netlink.Message{boundary(unix.NFNL_MSG_BATCH_BEGIN), add, boundary(unix.NFNL_MSG_BATCH_END)})
	if err == nil {
		_, err = t.conn.Receive()
	}
	return err
}

func request(kind netlink.HeaderType, flags netlink.HeaderFlags, family byte, fill func(*netlink.AttributeEncoder)) netlink.Message {
	encoder := netlink.NewAttributeEncoder()
	encoder.ByteOrder = binary.BigEndian
	fill(encoder)
	attributes, _ := encoder.Encode() // fails only for an attribute of 64 KiB
	header := netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: netlink.Request | flags}
	return netlink.Message{Header: header, Data: append([]byte{family, 0, 0, 0}, attributes...)}
}

func (t *table) addChain(name string, hook int, priority nftables.ChainPriority, rule []expr.Any) {
	chain := t.batch.AddChain(&nftables.Chain{
		Table: t.spec(), Name: name, Type: nftables.ChainTypeFilter, Hooknum: new(nftables.ChainHook(hook)), Priority: &priority,
	})
	t.batch.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: rule})
}

func (t *table) remove() {
	t.batch.DelTable(t.spec())
	_, _ = t.batch.Flush(), t.batch.CloseLasting() // closing deletes an owned table too
}

// match selects the packets from the client, or the replies to it.
func (f Flow) match(reply bool) []expr.Any {
	is := func(load expr.Any, value ...byte) []expr.Any {
		return []expr.Any{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
	}
	field := func(base expr.PayloadBase, sourceOffset int, value []byte) []expr.Any {
		if reply {
			sourceOffset += len(value) // the destination follows the source
		}
		return is(&expr.Payload{DestRegister: 1, Base: base, Offset: uint32(sourceOffset), Len: uint32(len(value))}, value...)
	}
	family, sourceOffset := byte(unix.NFPROTO_IPV4), 12
	if f.Client.Addr().Is6() {
		family, sourceOffset = unix.NFPROTO_IPV6, 8
	}
	address := append(is(&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, family),
		field(expr.PayloadBaseNetworkHeader, sourceOffset, f.Client.Addr().AsSlice())...)
	if f.Client.Port() == 0 {
		return address
	}
	return slices.Concat(address, is(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, unix.IPPROTO_TCP),
		field(expr.PayloadBaseTransportHeader, 0, binary.BigEndian.AppendUint16(nil, f.Client.Port())))
}

// position finds a rule in its chain. The library's listing fails on rules that it cannot decode.
func position(conn *netlink.Conn, d *Drop) int {
	family := byte(slices.Index(families[:], d.Family))
	rules, _ := conn.Execute(request(unix.NFT_MSG_GETRULE, netlink.Dump, family, func(e *netlink.AttributeEncoder) {
		e.String(unix.NFTA_RULE_TABLE, d.Table)
		e.String(unix.NFTA_RULE_CHAIN, d.Chain)
	}))
	return 1 + slices.IndexFunc(rules, func(rule netlink.Message) (found bool) {
		eachAttribute(rule.Data, func(a *netlink.AttributeDecoder) {
			found = found || (a.Type() == unix.NFTA_RULE_HANDLE && a.Uint64() == d.Handle)
		})
		return found
	})
}
