package netutil

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const nftMessage = unix.NFNL_SUBSYS_NFTABLES << 8

// An nftTable is a table of iptables' nft back end, read over netlink.
// iptables itself refuses to list a table in which the host has rules or chains of its own, written with nft.
type nftTable struct {
	ipv6   bool
	name   string
	chains []nftChain
}

type nftChain struct {
	name           string
	hook           string // as iptables names a chain on it; empty if this is no base chain
	isNAT          bool
	dropsByDefault bool
	rules          []nftRule
}

func (c nftChain) refusesTheRest() bool {
	return c.dropsByDefault || slices.ContainsFunc(c.rules, func(r nftRule) bool { return r.endsChain() && r.refuses() })
}

// hookNames is indexed by the kernel's numbers.
var hookNames = [...]string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}

func nftHeader(ipv6 bool) *nl.Nfgenmsg {
	if ipv6 {
		return &nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_IPV6}
	}
	return &nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_IPV4}
}

// readNFTable reads the wanted chains and their rules. A table that does not exist has no chains.
func readNFTable(ipv6 bool, name string, wanted func(nftChain) bool) (nftTable, error) {
	t := nftTable{ipv6: ipv6, name: name}
	s, err := dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return t, err
	}
	defer s.close()
	t.chains, err = retryDump(func(c nftChain) string { return c.name }, func(found func(nftChain)) error {
		return s.exchange(nftMessage|unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP, func(payload []byte) error {
			if attrs := payload[nl.SizeofNfgenmsg:]; textAttribute(attrs, unix.NFTA_CHAIN_TABLE) == name {
				found(parseNFTChain(attrs))
			}
			return nil
		}, nftHeader(ipv6))
	})
	t.chains = slices.DeleteFunc(t.chains, func(c nftChain) bool { return !wanted(c) })
	for i := 0; i < len(t.chains) && err == nil; i++ {
		t.chains[i].rules, err = t.readRules(s, t.chains[i].name)
	}
	return t, wrap(err, "read the nftables table %s", name)
}

func parseNFTChain(attrs []byte) nftChain {
	c := nftChain{name: textAttribute(attrs, unix.NFTA_CHAIN_NAME), isNAT: textAttribute(attrs, unix.NFTA_CHAIN_TYPE) == "nat"}
	if hook := attribute(attrs, unix.NFTA_CHAIN_HOOK, unix.NFTA_HOOK_HOOKNUM); hook != nil && bigEndian(hook) < uint64(len(hookNames)) {
		c.hook = hookNames[bigEndian(hook)]
		c.dropsByDefault = bigEndian(attribute(attrs, unix.NFTA_CHAIN_POLICY)) == uint64(nftables.ChainPolicyDrop)
	}
	return c
}

func (t nftTable) readRules(s *socket, chain string) ([]nftRule, error) {
	return retryDump(func(r nftRule) uint64 { return r.handle }, func(found func(nftRule)) error {
		return s.exchange(nftMessage|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, func(payload []byte) error {
			found(parseNFTRule(payload))
			return nil
		}, nftHeader(t.ipv6), stringAttr(unix.NFTA_RULE_TABLE, t.name), stringAttr(unix.NFTA_RULE_CHAIN, chain))
	})
}

func (t nftTable) chain(name string) (nftChain, bool) {
	if i := slices.IndexFunc(t.chains, func(c nftChain) bool { return c.name == name }); i >= 0 {
		return t.chains[i], true
	}
	return nftChain{}, false
}

func (t nftTable) rules() (rules []nftRule) {
	for _, c := range t.chains {
		rules = append(rules, c.rules...)
	}
	return rules
}

// lines is the table as iptables -S would print it.
func (t nftTable) lines() (lines []string) {
	for _, c := range t.chains {
		switch {
		case c.hook == "":
			lines = append(lines, "-N "+c.name)
		case c.dropsByDefault:
			lines = append(lines, "-P "+c.name+" DROP")
		default:
			lines = append(lines, "-P "+c.name+" ACCEPT")
		}
	}
	for _, r := range t.rules() {
		lines = append(lines, r.String())
	}
	return lines
}

// An nftBatch is changes to a table, which commit makes in one transaction.
type nftBatch struct {
	nftables.Conn
	table *nftables.Table
	err   error
}

func (t nftTable) batch() *nftBatch {
	return &nftBatch{table: &nftables.Table{Name: t.name, Family: nftables.TableFamily(nftHeader(t.ipv6).NfgenFamily)}}
}

func (b *nftBatch) chain(name string) *nftables.Chain {
	return &nftables.Chain{Table: b.table, Name: name}
}

func (b *nftBatch) deleteRules(rules ...nftRule) {
	for _, r := range rules {
		b.err = errors.Join(b.err, b.DelRule(&nftables.Rule{Table: b.table, Chain: b.chain(r.chain), Handle: r.handle}))
	}
}

func (b *nftBatch) commit() error {
	if b.err == nil {
		b.err = b.Flush()
	}
	return wrap(b.err, "change the nftables table %s", b.table.Name)
}

// edit applies the commands -D, -F and -X. It finds a rule among t's lines, and deletes it by its handle.
func (t nftTable) edit(commands []string) error {
	b, rules := t.batch(), t.rules()
	for _, command := range commands {
		verb, operand, _ := strings.Cut(command, " ")
		switch verb {
		case "-F":
			b.FlushChain(b.chain(operand))
		case "-X":
			b.DelChain(b.chain(operand))
		case "-D":
			i := slices.IndexFunc(rules, func(r nftRule) bool { return r.String() == "-A "+operand })
			if i < 0 {
				return fmt.Errorf("the table %s has no rule %q", t.name, operand)
			}
			b.deleteRules(rules[i])
			rules = slices.Delete(rules, i, i+1)
		default:
			return fmt.Errorf("cannot apply %q: iptables cannot read the table %s; use nft", command, t.name)
		}
	}
	return b.commit()
}
