package hostport

import (
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"weave-cni/netutil"
)

// portmap's names, which it promises not to change.
const (
	dnatChain   = "CNI-HOSTPORT-DNAT"
	chainPrefix = "CNI-DN-"
	ownTable    = "cni_hostport"
)

// A Port is a host port, as a runtime asks for it.
type Port struct {
	HostPort, ContainerPort int
	Protocol, HostIP        string
}

func (p Port) String() string { return fmt.Sprintf("%d/%s", p.HostPort, strings.ToLower(p.Protocol)) }

// AppliesTo reports whether portmap maps the port in the family of addr.
func (p Port) AppliesTo(addr netip.Addr) bool {
	only, err := netip.ParseAddr(p.HostIP)
	return err != nil || only.Unmap().Is6() == addr.Is6()
}

// A Mapping is one of portmap's DNAT rules.
type Mapping struct {
	Port
	To netip.Addr

	chain  string         // the container's own, on portmap's iptables back end
	id     string         // the container's, on its nftables back end
	native bool           // nft wrote the rule
	legacy *netutil.Table // nil in nf_tables
}

// InOwnTable reports whether portmap's nftables back end wrote the mapping.
func (m Mapping) InOwnTable() bool { return m.chain == "" }

// Overlaps reports whether the mapping takes packets that are meant for the port.
func (m Mapping) Overlaps(p Port) bool {
	ours, _ := netip.ParseAddr(m.HostIP)
	theirs, _ := netip.ParseAddr(p.HostIP)
	anyAddress := !ours.IsValid() || !theirs.IsValid() || theirs.Unmap().IsUnspecified()
	return m.String() == p.String() && p.AppliesTo(m.To) && (anyAddress || ours == theirs.Unmap())
}

// SameRule reports whether two listings show the same mapping.
func (m Mapping) SameRule(other Mapping) bool {
	m.legacy, other.legacy = nil, nil
	return m == other
}

// Precedes reports whether m, at index i of a [List], may match before other, at index j. Separate tables have no fixed order.
func (m Mapping) Precedes(i int, other Mapping, j int) bool {
	return i < j || m.InOwnTable() != other.InOwnTable() || m.legacy != other.legacy
}

// A Container is what portmap names its rules after.
type Container struct{ Network, ID string }

func (c Container) chain() string {
	const length = 28
	sum := sha512.Sum512([]byte(c.Network + c.ID))
	return (chainPrefix + hex.EncodeToString(sum[:]))[:length]
}

// Owns reports whether portmap wrote the mapping for the container.
func (c Container) Owns(m Mapping) bool {
	return m.chain == c.chain() || (m.InOwnTable() && m.id == c.ID)
}

// List returns the mappings of every network, on every back end. Those of one table are in the order in which they match.
func List() []Mapping {
	mappings := nftMappings()
	if !mayHaveLegacyNAT("ip") && !mayHaveLegacyNAT("ip6") {
		return mappings
	}
	tables, _ := netutil.Tables() // a table that cannot be read shows none
	for _, t := range tables {
		if t.BackEnd == "legacy" && t.Name == "nat" {
			mappings = append(mappings, legacyMappings(&t)...)
		}
	}
	return mappings
}

// mayHaveLegacyNAT spares most hosts a listing of every table.
func mayHaveLegacyNAT(family string) bool {
	names, err := os.ReadFile("/proc/net/" + family + "_tables_names")
	return errors.Is(err, os.ErrPermission) || strings.Contains(string(names), "nat")
}

func legacyMappings(t *netutil.Table) (mappings []Mapping) {
	var chains []string
	for _, line := range t.Lines {
		chain := option(line, "-j")
		if option(line, "-A") == dnatChain && strings.HasPrefix(chain, chainPrefix) && !slices.Contains(chains, chain) {
			chains = append(chains, chain)
		}
	}
	for _, chain := range chains {
		for _, line := range t.Lines {
			if !strings.HasPrefix(line, "-A "+chain+" ") {
				continue
			}
			if to, err := netip.ParseAddrPort(option(line, "--to-destination")); err == nil {
				hostPort, _ := strconv.Atoi(option(line, "--dport"))
				hostIP, _, _ := strings.Cut(option(line, "-d"), "/")
				port := Port{hostPort, int(to.Port()), option(line, "-p"), hostIP}
				mappings = append(mappings, Mapping{Port: port, To: to.Addr(), chain: chain, legacy: t})
			}
		}
	}
	return mappings
}

// option returns the word after name in a line of iptables -S.
func option(line, name string) string {
	_, rest, _ := strings.Cut(" "+line, " "+name+" ")
	value, _, _ := strings.Cut(rest, " ")
	return value
}

// Remove deletes the mappings, with the other rules of their containers in the same tables.
func Remove(mappings []Mapping) error {
	var done []Mapping
	for _, m := range mappings {
		sameRules := func(d Mapping) bool {
			return d.chain == m.chain && d.id == m.id && d.legacy == m.legacy && d.To.Is6() == m.To.Is6()
		}
		if slices.ContainsFunc(done, sameRules) {
			continue
		}
		if err := m.remove(); err != nil {
			return fmt.Errorf("remove the host port %s of %s: %w", m, m.To, err)
		}
		done = append(done, m)
	}
	return nil
}

func (m Mapping) remove() error {
	switch {
	case m.InOwnTable():
		return removeCommented(m.To.Is6(), m.id)
	case m.legacy == nil:
		return removeChain(m.To.Is6(), m.chain)
	}
	var commands []string
	for _, line := range m.legacy.Lines {
		if strings.HasSuffix(line, " -j "+m.chain) {
			commands = append(commands, "-D"+strings.TrimPrefix(line, "-A"))
		}
	}
	return m.legacy.Edit(append(commands, "-F "+m.chain, "-X "+m.chain))
}
