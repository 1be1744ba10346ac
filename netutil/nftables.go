package netutil

import (
	"bytes"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// DeleteNFTables removes the nftables tables of that name in the inet and bridge families, and reports whether there was one.
func DeleteNFTables(name string) (found bool, err error) {
	var conn nftables.Conn
	tables, _ := conn.ListTables() // a kernel without nf_tables has none
	for _, table := range tables {
		if table.Name == name && (table.Family == nftables.TableFamilyINet || table.Family == nftables.TableFamilyBridge) {
			conn.DelTable(table)
			found = true
		}
	}
	return found, wrap(conn.Flush(), "delete the nftables table %s", name)
}

// A ForwardChain is an nftables base chain on the forward hook of an IP family.
type ForwardChain struct {
	Family, Table, Name string // as the nft command takes them
	DropsByDefault      bool

	family nftables.TableFamily
}

// ForwardChains lists the forward chains, including those of iptables' nft back end. A kernel without nf_tables has none.
func ForwardChains() (chains []ForwardChain) {
	names := map[nftables.TableFamily]string{
		nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6",
	}
	all, _ := new(nftables.Conn).ListChains()
	for _, c := range all {
		if family := c.Table.Family; names[family] != "" && c.Hooknum != nil && *c.Hooknum == *nftables.ChainHookForward {
			drops := c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
			chains = append(chains, ForwardChain{names[family], c.Table.Name, c.Name, drops, family})
		}
	}
	return chains
}

// TableMentions reports whether a rule in the chain's table contains the text, such as a link's name.
// It skips the chains that it cannot read.
func (c ForwardChain) TableMentions(text string) bool {
	var conn nftables.Conn
	chains, _ := conn.ListChainsOfTableFamily(c.family)
	return slices.ContainsFunc(chains, func(chain *nftables.Chain) bool {
		if chain.Table.Name != c.Table {
			return false
		}
		rules, _ := conn.GetRules(chain.Table, chain)
		return slices.ContainsFunc(rules, func(r *nftables.Rule) bool { return ruleMentions(r, text) })
	})
}

// ruleMentions searches the rule's names, its comment, and each expression in the kernel's encoding.
func ruleMentions(r *nftables.Rule, text string) bool {
	contents := [][]byte{[]byte(r.Table.Name), []byte(r.Chain.Name), r.UserData}
	for _, e := range r.Exprs {
		encoded, _ := expr.Marshal(byte(r.Table.Family), e)
		contents = append(contents, encoded)
	}
	return bytes.Contains(bytes.Join(contents, []byte{0}), []byte(text))
}
