package netutil

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"weave-cni/internal/failpoint"
)

const (
	maxRepairPasses   = 10
	maxFailedListings = 4
)

// RepairChains creates or repairs the chains that are missing. Callers take turns,
// with a timeout in case one is stuck.
func RepairChains(chains []Chain) error {
	repaired := func() bool { return len(MissingChains(chains)) == 0 }
	defer lockFirewall(repaired)()
	for _, c := range MissingChains(chains) {
		if err := c.repair(); err != nil {
			return fmt.Errorf("set up %s: %w", c, err)
		}
	}
	return nil
}

// repair lists the chain again after every change, since a caller that timed out on the lock may be repairing
// it too. Each change is one transaction that breaks nothing that worked, so neither caller undoes the other's.
func (c Chain) repair() error {
	nextEdit := c.nextLegacyEdit
	if c.onNFTables() {
		nextEdit = c.nextNFTEdit
	}
	var err error
	failedListings := 0
	for range maxRepairPasses {
		var edit func() error
		edit, err = nextEdit()
		switch {
		case err != nil: // another program may have kept the xtables lock
			failedListings++
			if failedListings == maxFailedListings {
				return err
			}
		case edit == nil:
			return nil
		default:
			failpoint.Step("firewall.edit")
			err = edit() // this may fail only because another caller was first
		}
	}
	// A burst can hold more callers than there are passes. A spare jump does no harm, and whoever added it removes it.
	if c.Check() == nil {
		return nil
	}
	return cmp.Or(err, errors.New("another program keeps changing it; try again"))
}

// nextLegacyEdit returns the step that repairs the chain, or nil if it is intact.
func (c Chain) nextLegacyEdit() (func() error, error) {
	ipt, err := c.iptables()
	if err != nil {
		return nil, err
	}
	rules, parent, err := c.list(ipt)
	commands := c.repairCommands(rules, parent)
	if err != nil || len(commands) == 0 {
		return nil, err
	}
	return func() error { return editTable(c.program(), c.Table, commands) }, nil
}

// fillCommands create the chain or empty it, and add its rules.
func (c Chain) fillCommands() []string {
	commands := []string{":" + c.Name + " - [0:0]"}
	for _, r := range c.Rules {
		commands = append(commands, c.restoreLine("-A "+c.Name, r))
	}
	return commands
}

// repairCommands returns the commands that leave the chain with its rules and exactly one jump,
// given the rules that the chain and its parent have now.
func (c Chain) repairCommands(rules, parent []string) (commands []string) {
	if !c.matchesRules(rules) {
		commands = c.fillCommands()
	}
	jumps := c.countJumps(parent)
	if jumps == 1 {
		return commands
	}
	// Delete every jump and add one: two callers that each kept a different jump could leave none.
	for range jumps {
		commands = append(commands, c.restoreLine("-D "+c.Parent, c.jump()))
	}
	// Put the jump last, or just before a catch-all reject, so that the host's rules and kube-proxy's match first.
	place := "-A " + c.Parent
	if end := slices.IndexFunc(slices.DeleteFunc(parent, c.isJump), isCatchAllReject); end >= 0 {
		place = "-I " + c.Parent + " " + strconv.Itoa(end+1)
	}
	return append(commands, c.restoreLine(place, c.jump()))
}

// restoreLine formats a rule for iptables-restore.
func (c Chain) restoreLine(verb string, r Rule) string {
	words := []string{verb}
	for _, arg := range c.spec(r) {
		if strings.ContainsAny(arg, " \t\n\"") {
			arg = strconv.Quote(arg)
		}
		words = append(words, arg)
	}
	return strings.Join(words, " ")
}

// isCatchAllReject recognises the catch-all that ends many hosts' chains, as iptables -S prints it.
func isCatchAllReject(rule string) bool {
	matches, target, _ := strings.Cut(rule, " -j ")
	fields := strings.Fields(matches) // "-A", the chain, and any matches
	unconditional := len(fields) == 2 || (strings.Count(matches, " -m ") == 1 && slices.Equal(fields[2:4], []string{"-m", "comment"}))
	return unconditional && (target == "DROP" || target == "REJECT" || strings.HasPrefix(target, "REJECT "))
}
