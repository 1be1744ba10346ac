package netutil

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-iptables/iptables"

	"weave-cni/internal/failpoint"
)

const (
	maxRepairPasses   = 10
	maxFailedListings = 4
)

// RepairChains puts in place those of the chains that are not. Callers take
// turns, but none waits long for one that is stuck.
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

// repair looks again after every change, since a caller that gave up on the lock may have made it
// too. Each change is one transaction that leaves the chain working, so neither undoes the other's.
func (c Chain) repair() error {
	ipt, err := c.iptables()
	if err != nil {
		return err
	}
	failedListings := 0
	for range maxRepairPasses {
		var commands []string
		switch commands, err = c.repairs(ipt); {
		case err != nil: // another program may have kept the xtables lock
			if failedListings++; failedListings == maxFailedListings {
				return err
			}
		case len(commands) == 0:
			return nil
		default:
			failpoint.Step("firewall.edit")
			err = editTable(c.program(), c.Table, commands) // it may fail only because the other got there first
		}
	}
	return cmp.Or(err, errors.New("another program keeps changing it; try again"))
}

// repairs returns the commands that leave the chain with its rules and exactly one jump.
func (c Chain) repairs(ipt *iptables.IPTables) (commands []string, err error) {
	if !c.holdsRules(c.list(ipt)) {
		commands = append(commands, ":"+c.Name+" - [0:0]") // creates it, or empties it
		for _, r := range c.Rules {
			commands = append(commands, c.command("-A "+c.Name, r))
		}
	}
	parent, err := c.listParent(ipt)
	jumps := c.countJumps(parent)
	if err != nil || jumps == 1 {
		return commands, err
	}
	// All of them, so that two callers who each spare one cannot leave none.
	for range jumps {
		commands = append(commands, c.command("-D "+c.Parent, c.jump()))
	}
	// As late as it can still be reached, so that the host's own rules and kube-proxy's are heard first.
	place := "-A " + c.Parent
	if end := slices.IndexFunc(slices.DeleteFunc(parent, c.isJump), refusesEverything); end >= 0 {
		place = "-I " + c.Parent + " " + strconv.Itoa(end+1)
	}
	return append(commands, c.command(place, c.jump())), nil
}

// command words a rule for iptables-restore.
func (c Chain) command(verb string, r Rule) string {
	words := []string{verb}
	for _, arg := range c.spec(r) {
		if strings.ContainsAny(arg, " \t\n\"") {
			arg = strconv.Quote(arg)
		}
		words = append(words, arg)
	}
	return strings.Join(words, " ")
}

// refusesEverything recognises the catch-all that ends many hosts' chains, as iptables -S prints it.
func refusesEverything(rule string) bool {
	matches, target, _ := strings.Cut(rule, " -j ")
	fields := strings.Fields(matches) // "-A", the chain, and any matches
	unconditional := len(fields) == 2 || (strings.Count(matches, " -m ") == 1 && slices.Equal(fields[2:4], []string{"-m", "comment"}))
	return unconditional && (target == "DROP" || strings.HasPrefix(target, "REJECT "))
}
