package netutil

import (
	"bytes"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// MissingChains returns the chains that lack a rule or the jump from their parent, or cannot be read.
// It asks the kernel, on either back end unless the chain names one: it runs no program and takes no lock.
func MissingChains(chains []Chain) []Chain {
	missing := slices.Clone(chains)
	if s, err := dial(unix.NETLINK_NETFILTER); err == nil {
		missing = slices.DeleteFunc(missing, func(c Chain) bool { return c.BackEnd != "legacy" && c.inNFTables(s) })
		s.close()
	}
	tables := legacyTables{}
	return slices.DeleteFunc(missing, func(c Chain) bool { return c.BackEnd != "nft" && tables.contain(c) })
}

// ExistingChains returns the chains that exist, in whatever state. It works as [MissingChains] does.
func ExistingChains(chains []Chain) []Chain {
	s, err := dial(unix.NETLINK_NETFILTER)
	if err == nil {
		defer s.close()
	}
	tables := legacyTables{}
	return slices.DeleteFunc(slices.Clone(chains), func(c Chain) bool {
		if err == nil && c.BackEnd != "legacy" {
			if _, exists := c.usesInNFTables(s); exists {
				return false
			}
		}
		return c.BackEnd == "nft" || !slices.Contains(legacyChainNames(tables.of(c), c.IPv6), c.Name)
	})
}

// usesInNFTables returns the kernel's count of the chain's rules and the jumps to it.
func (c Chain) usesInNFTables(s *socket) (uses int, exists bool) {
	err := s.exchange(nftMessage|unix.NFT_MSG_GETCHAIN, 0, func(payload []byte) error {
		uses = int(bigEndian(attribute(payload[nl.SizeofNfgenmsg:], unix.NFTA_CHAIN_USE)))
		return nil
	}, nftHeader(c.IPv6), stringAttr(unix.NFTA_CHAIN_TABLE, c.Table), stringAttr(unix.NFTA_CHAIN_NAME, c.Name))
	return uses, err == nil
}

// inNFTables reads only our own chain, so its cost does not grow with other programs' rules.
func (c Chain) inNFTables(s *socket) bool {
	if uses, _ := c.usesInNFTables(s); uses <= len(c.Rules) {
		return false
	}
	var rules []string
	// Ignore errors: an incomplete dump only makes the chain count as missing.
	_ = s.exchange(nftMessage|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, func(payload []byte) error {
		rules = append(rules, string(payload))
		return nil
	}, nftHeader(c.IPv6), stringAttr(unix.NFTA_RULE_TABLE, c.Table), stringAttr(unix.NFTA_RULE_CHAIN, c.Name))
	return c.matchesRules(rules)
}

// legacyTables caches the tables of the legacy back end: the kernel returns a table only whole, and it may be megabytes.
type legacyTables map[legacyTableName][]byte

type legacyTableName struct {
	ipv6  bool
	table string
}

func (tables legacyTables) of(c Chain) []byte {
	name := legacyTableName{c.IPv6, c.Table}
	if tables[name] == nil {
		tables[name] = c.readLegacyTable()
	}
	return tables[name]
}

func (tables legacyTables) contain(c Chain) bool {
	table := tables.of(c)
	for _, r := range c.Rules {
		if bytes.Count(table, []byte(c.marker(r))) != 1 {
			return false
		}
	}
	return bytes.Contains(table, []byte(c.marker(c.jump())))
}
