package doctor

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"weave-cni/internal/nftrace"
)

// A culprit is the firewall rule, or the chain's policy, that has dropped one of the probe's packets.
type culprit struct {
	nftrace.Drop
	program string   // the iptables command that edits its table, or "" if only nft does
	text    string   // the rule as that command prints it, if it could be listed
	lines   []string // its whole table, as iptables -S prints it
}

// outputLines runs one of the host's programs, and returns nil if that fails.
func outputLines(program string, args ...string) []string {
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + program); err == nil {
			output, err := exec.Command(path, args...).Output()
			if err != nil || len(output) == 0 {
				return nil
			}
			return strings.Split(strings.TrimSpace(string(output)), "\n")
		}
	}
	return nil
}

// nftCulprit finds the text of a traced rule: from iptables if the table is one of its own, and otherwise from nft.
func nftCulprit(drop nftrace.Drop) *culprit {
	c := &culprit{Drop: drop}
	program := map[string]string{"ip": "iptables", "ip6": "ip6tables"}[c.Family]
	if program != "" && c.BaseChain == strings.ToUpper(c.Hook) {
		if version := outputLines(program, "--version"); version == nil || !strings.Contains(version[0], "nf_tables") {
			program += "-nft"
		}
		c.lines = outputLines(program, "--wait", "-t", c.Table, "-S")
	}
	if rules := rulesOf(c.lines, c.Chain); c.lines != nil && c.Position <= len(rules) && (c.Position > 0 || c.Handle == 0) {
		c.program, c.text = program, append([]string{"-P " + c.Chain + " DROP"}, rules...)[c.Position]
		return c
	}
	for _, line := range outputLines("nft", "--handle", "--stateless", "list", "chain", c.Family, c.Table, c.Chain) {
		if rule, ok := strings.CutSuffix(line, fmt.Sprint(" # handle ", c.Handle)); ok && !strings.HasSuffix(rule, "{") {
			c.text = strings.TrimSpace(rule)
		}
	}
	return c
}

// rulesOf returns the rules of one chain, from the lines of iptables -S.
func rulesOf(lines []string, chain string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !strings.HasPrefix(line, "-A "+chain+" ") })
}

// rulesFrom returns the rules of a chain, and of all the chains that it leads to.
func rulesFrom(lines []string, chain string) (rules []string) {
	chains := []string{chain}
	for i := 0; i < len(chains); i++ {
		for _, rule := range rulesOf(lines, chains[i]) {
			rules = append(rules, rule)
			if words := strings.Fields(rule); len(words) > 3 && slices.Contains([]string{"-j", "-g"}, words[len(words)-2]) {
				chains = appendNew(chains, words[len(words)-1])
			}
		}
	}
	return rules
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// findLegacyCulprit calls send, and looks on iptables' legacy back end for a rule that has dropped a packet meanwhile.
func findLegacyCulprit(ipv6 bool, hook string, send func()) *culprit {
	program, loaded := "iptables-legacy", "/proc/net/ip_tables_names"
	if ipv6 {
		program, loaded = "ip6tables-legacy", "/proc/net/ip6_tables_names"
	}
	names, _ := os.ReadFile(loaded) // listing any other table would load it
	list := func(table string) []string { return outputLines(program, "--wait", "-t", table, "-S", "-v") }
	tables, before := strings.Fields(string(names)), map[string][]string{}
	for _, table := range tables {
		before[table] = list(table)
	}
	send()
	for _, table := range tables {
		if c := risenDrop(before[table], list(table), hook); c != nil {
			c.program, c.Table = program, table
			return c
		}
	}
	return nil
}

// risenDrop compares two listings of iptables -S -v, along the way of a packet that passes the hook.
func risenDrop(before, after []string, hook string) *culprit {
	for _, hook := range []string{hook, "prerouting", "output"} {
		base := strings.ToUpper(hook)
		policy := slices.DeleteFunc(slices.Clone(after), func(line string) bool { return !strings.HasPrefix(line, "-P "+base+" DROP") })
		for _, line := range append(rulesFrom(after, base), policy...) {
			drops := strings.HasPrefix(line, "-P") || strings.Contains(line, " -j DROP") || strings.Contains(line, " -j REJECT")
			if drops && !slices.Contains(before, line) {
				drop := nftrace.Drop{Chain: strings.Fields(line)[1], BaseChain: base, Hook: hook}
				return &culprit{Drop: drop, text: withoutCounters(line), lines: after}
			}
		}
	}
	return nil
}

func withoutCounters(rule string) string {
	words := strings.Split(rule, " ")
	if i := slices.Index(words, "-c"); i >= 0 && i+2 < len(words) {
		words = slices.Delete(words, i, i+3)
	}
	return strings.Join(words, " ")
}

// manager names the program that has written the rule, and would write it again, if it is one that we know.
func (c *culprit) manager() string {
	ufwIsOn := slices.ContainsFunc(c.lines, func(line string) bool {
		return strings.HasPrefix(line, "-A ufw") && strings.HasSuffix(line, "-user-"+c.Hook)
	})
	switch {
	case c.Hook != "input" && c.Hook != "forward":
	case c.Table == "firewalld" || slices.Contains(c.lines, "-N INPUT_ZONES"):
		return "firewalld"
	case ufwIsOn && (strings.HasPrefix(c.text, "-P") || strings.HasPrefix(c.Chain, "ufw")):
		return "ufw"
	}
	return ""
}

func (c *culprit) String() string {
	where := fmt.Sprintf("the chain %s of the nftables table %s %s", c.Chain, c.Family, c.Table)
	switch {
	case c.program != "":
		return fmt.Sprintf("the rule %s, in %s -t %s,", c.text, c.program, c.Table)
	case c.Handle == 0:
		return "the policy of " + where
	}
	return fmt.Sprintf("the rule %s, in %s,", cmp.Or(c.text, "with the handle "+strconv.FormatUint(c.Handle, 10)), where)
}

func (e *exam) reportCulprit(c *culprit, severity, symptom string) {
	cause := c.String() + " drops a pod's packets"
	if manager := c.manager(); manager != "" {
		cause = manager + " is on, and " + cause
	}
	e.report(Finding{severity, symptom, cause, c.remedy(e.podLinks()), nil})
}
