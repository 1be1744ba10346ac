package weavenet

import (
	"regexp"
	"slices"
	"strings"

	"weave-cni/netutil"
)

// Patterns are compiled where they are used: a variable would be compiled in every call of the plugin.
const (
	filterChain = `^WEAVE-(CANARY|EXPOSE|NPC(-[A-Z-]+)?|IPSEC-IN)$`
	natChain    = `^WEAVE(-CANARY)?$`
	mangleChain = `^WEAVE-(CANARY|IPSEC-(IN|OUT)(-MARK)?)$`
	// builtInRule matches Weave Net's rules in the built-in chains, apart from the jumps to its own chains.
	builtInRule = `^-A (FORWARD -o weave (.* )?-j NFLOG --nflog-group 86` +
		`|FORWARD -o weave -j DROP` +
		`|FORWARD -i weave (! )?-o weave -j ACCEPT` +
		`|FORWARD -o weave -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT` +
		`|INPUT -d 127\.0\.0\.1/32 .*(--dport 6784|Weave Net control port") .*-j DROP` +
		`|OUTPUT ! -p .*--mark 0x20000/0x20000 .*-j DROP)$`
)

// A Table is Weave Net's part of an iptables table.
type Table struct {
	In     netutil.Table
	Chains []string
	Rules  []string // in other chains than those, as iptables -S prints them
}

// findInTable finds no rules in a table without Weave Net's chains, since an operator could have written the same.
func findInTable(table netutil.Table) Table {
	found := Table{In: table}
	chain := map[string]string{"filter": filterChain, "nat": natChain, "mangle": mangleChain}[table.Name]
	if chain == "" || table.IPv6 { // Weave Net has no IPv6
		return found
	}
	names, rules := regexp.MustCompile(chain), regexp.MustCompile(builtInRule)
	found.Chains = slices.DeleteFunc(table.Chains(), func(name string) bool { return !names.MatchString(name) })
	for _, line := range table.Lines {
		words := strings.Fields(line)
		if len(found.Chains) == 0 || len(words) < 4 || words[0] != "-A" || slices.Contains(found.Chains, words[1]) {
			continue
		}
		jumps := words[len(words)-2] == "-j" && slices.Contains(found.Chains, words[len(words)-1])
		if jumps || rules.MatchString(line) {
			found.Rules = append(found.Rules, line)
		}
	}
	return found
}

// String names the table for an operator.
func (t Table) String() string { return t.In.Program() + " -t " + t.In.Name }

// OutOfReach reports whether Weave Net wrote the table with the iptables-legacy in its image, and the host has none.
func (t Table) OutOfReach() bool { return t.In.BackEnd == "legacy" && !t.In.Listed() }

// Blocks reports whether the table is out of reach and can drop pods' packets, as the policy controller's rules and those for IPsec do.
// Only its chains' names are known. The others are empty, or accept and masquerade.
func (t Table) Blocks() bool {
	return t.OutOfReach() && slices.ContainsFunc(t.Chains, func(chain string) bool {
		return strings.HasPrefix(chain, "WEAVE-NPC") || strings.HasPrefix(chain, "WEAVE-IPSEC")
	})
}

// EmptyCommands delete the rules, and leave the chains empty.
func (t Table) EmptyCommands() (commands []string) {
	for _, rule := range t.Rules {
		commands = append(commands, "-D"+strings.TrimPrefix(rule, "-A"))
	}
	return append(commands, t.forEachChain("-F")...)
}

// DeleteCommands delete the chains, once they are empty.
func (t Table) DeleteCommands() []string { return t.forEachChain("-X") }

func (t Table) forEachChain(verb string) (commands []string) {
	for _, chain := range t.Chains {
		commands = append(commands, verb+" "+chain)
	}
	return commands
}
