package hostport

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// These functions use netlink: iptables cannot read what nft has loaded, and a host may have no nft.

func nftChain(ipv6 bool, table, name string) *nftables.Chain {
	family := nftables.TableFamilyIPv4
	if ipv6 {
		family = nftables.TableFamilyIPv6
	}
	return &nftables.Chain{Table: &nftables.Table{Family: family, Name: table}, Name: name}
}

func nftRules(ipv6 bool, table string, chains ...string) (all []*nftables.Rule) {
	for _, name := range chains {
		chain := nftChain(ipv6, table, name)
		rules, _ := new(nftables.Conn).GetRules(chain.Table, chain) // the chain may be missing, or nf_tables itself
		all = append(all, rules...)
	}
	return all
}

func nftMappings() (mappings []Mapping) {
	for _, ipv6 := range []bool{false, true} {
		var chains []string
		for _, r := range nftRules(ipv6, "nat", dnatChain) {
			if chain := jumpOf(r); strings.HasPrefix(chain, chainPrefix) && !slices.Contains(chains, chain) {
				chains = append(chains, chain)
			}
		}
		for _, r := range append(nftRules(ipv6, "nat", chains...), nftRules(ipv6, ownTable, "hostip_hostports", "hostports")...) {
			m := decodeMapping(r.Exprs)
			if r.Table.Name == ownTable {
				m.id = commentOf(r)
			} else {
				m.chain = r.Chain.Name
			}
			if m.To.IsValid() && m.id+m.chain != "" {
				mappings = append(mappings, m)
			}
		}
	}
	return mappings
}

func jumpOf(r *nftables.Rule) string {
	for _, e := range r.Exprs {
		if verdict, ok := e.(*expr.Verdict); ok {
			return verdict.Chain
		}
	}
	return ""
}

func commentOf(r *nftables.Rule) string {
	const commentType = 0
	if len(r.UserData) < 2 || r.UserData[0] != commentType {
		return ""
	}
	return unix.ByteSliceToString(r.UserData[2:])
}

var protocolNames = map[byte]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_SCTP: "sctp"}

// decodeMapping reads a rule of portmap's, in iptables' expressions or nft's. To is invalid unless the rule is a DNAT.
func decodeMapping(exprs []expr.Any) (m Mapping) {
	registers := map[uint32][]byte{}
	for _, e := range exprs {
		switch e := e.(type) {
		case *expr.Cmp: // such a rule compares only the protocol, the port and the host's address, and their sizes differ
			if addr, ok := netip.AddrFromSlice(e.Data); ok {
				m.HostIP = addr.String()
			} else if len(e.Data) == 1 {
				m.Protocol = protocolNames[e.Data[0]]
			} else {
				m.HostPort = portOf(e.Data)
			}
		case *expr.Match:
			m.HostPort = max(m.HostPort, matchedPort(e))
		case *expr.Immediate:
			registers[e.Register] = e.Data
		case *expr.NAT:
			m.To, _ = netip.AddrFromSlice(registers[e.RegAddrMin])
			m.ContainerPort, m.native = portOf(registers[e.RegProtoMin]), true
		case *expr.Target:
			m.To, m.ContainerPort = destinationOf(e)
		}
	}
	return m
}

func portOf(data []byte) int {
	if len(data) != 2 {
		return 0
	}
	return int(binary.BigEndian.Uint16(data))
}

func matchedPort(match *expr.Match) int {
	switch info := match.Info.(type) {
	case *xt.Tcp:
		return int(info.DstPorts[0])
	case *xt.Udp:
		return int(info.DstPorts[0])
	case *xt.Unknown:
		if match.Name == "sctp" && len(*info) >= 2 { // xt_sctp_info starts with the destination ports
			return int(binary.NativeEndian.Uint16(*info))
		}
	}
	return 0
}

func destinationOf(target *expr.Target) (to netip.Addr, port int) {
	switch info := target.Info.(type) {
	case *xt.NatRange2:
		to, _ = netip.AddrFromSlice(info.MinIP)
		port = int(info.MinPort)
	case *xt.NatRange:
		to, _ = netip.AddrFromSlice(info.MinIP)
		port = int(info.MinPort)
	}
	return to.Unmap(), port
}

func (c Container) removeFromNFTables() (err error) {
	for _, ipv6 := range []bool{false, true} {
		err = errors.Join(err, removeChain(ipv6, c.chain()), removeCommented(ipv6, c.ID))
	}
	return err
}

// removeChain deletes a container's chain in iptables' nat table, and the jumps to it.
func removeChain(ipv6 bool, name string) error {
	if len(nftRules(ipv6, "nat", name)) == 0 {
		return nil
	}
	var conn nftables.Conn
	var err error
	for _, r := range nftRules(ipv6, "nat", dnatChain) {
		if jumpOf(r) == name {
			err = errors.Join(err, conn.DelRule(r))
		}
	}
	conn.FlushChain(nftChain(ipv6, "nat", name))
	conn.DelChain(nftChain(ipv6, "nat", name))
	return errors.Join(err, conn.Flush())
}

// removeCommented deletes a container's rules in the table of portmap's nftables back end.
func removeCommented(ipv6 bool, id string) error {
	var conn nftables.Conn
	var err error
	for _, r := range nftRules(ipv6, ownTable, "hostip_hostports", "hostports", "masquerading") {
		if id != "" && commentOf(r) == id {
			err = errors.Join(err, conn.DelRule(r))
		}
	}
	return errors.Join(err, conn.Flush())
}
