package netutil

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-iptables/iptables"

	"weave-cni/internal/failpoint"
)

const (
	xtablesWaitSeconds = 5
	maxRepairPasses    = 10
	maxRepairFailures  = 4
	systemPath         = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// ErrNoIPTables is returned, wrapped, when iptables or ip6tables is not installed.
var ErrNoIPTables = errors.New("is not installed")

// A Chain is an iptables chain of ours, and the one jump to it from a built-in chain.
// Its rules are recognised by their comments, so other rules need another Name.
type Chain struct {
	IPv6   bool
	Table  string
	Parent string
	Name   string
	Rules  []Rule
	// BackEnd is "nft" or "legacy", or empty for that of the host's own iptables.
	BackEnd string
}

// A Rule is the arguments of one iptables rule, and a comment that no other in its chain starts with.
type Rule struct {
	Comment string
	Args    []string
}

// String names the chain for an operator.
func (c Chain) String() string { return fmt.Sprintf("%s -t %s chain %s", c.program(), c.Table, c.Name) }

func (c Chain) program() string {
	program := "iptables"
	if c.IPv6 {
		program = "ip6tables"
	}
	return strings.TrimSuffix(program+"-"+c.BackEnd, "-")
}

func (c Chain) jump() Rule { return Rule{"weave-cni", []string{"-j", c.Name}} }

func (c Chain) marker(r Rule) string { return c.Name + ": " + r.Comment }

func (c Chain) spec(r Rule) []string {
	return append([]string{"-m", "comment", "--comment", c.marker(r)}, r.Args...)
}

// holdsRules reports whether the listed rules, in any encoding, are exactly the chain's.
func (c Chain) holdsRules(listed []string) bool {
	return slices.EqualFunc(listed, c.Rules, func(text string, r Rule) bool { return strings.Contains(text, c.marker(r)) })
}

// Available fails if the program that would repair the chain is not installed.
func (c Chain) Available() error {
	_, err := c.path()
	return err
}

func (c Chain) path() (string, error) { return findProgram(c.program()) }

func findProgram(name string) (string, error) {
	if os.Getenv("PATH") != "" {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
		return "", fmt.Errorf("%s %w in PATH (%s)", name, ErrNoIPTables, os.Getenv("PATH"))
	}
	for dir := range strings.SplitSeq(systemPath, ":") {
		if path, err := exec.LookPath(dir + "/" + name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s %w", name, ErrNoIPTables)
}

func (c Chain) iptables() (*iptables.IPTables, error) {
	path, err := c.path()
	if err != nil {
		return nil, err
	}
	return iptables.New(iptables.Path(path), iptables.Timeout(xtablesWaitSeconds))
}

// Check asks iptables what is wrong with the chain. [MissingChains] is the quick way to learn that nothing is.
func (c Chain) Check() error {
	ipt, err := c.iptables()
	if err != nil {
		return err
	}
	if !c.holdsRules(c.list(ipt)) {
		return fmt.Errorf("%s has lost its rules", c)
	}
	parent, err := c.listParent(ipt)
	if err == nil && c.countJumps(parent) == 0 {
		return fmt.Errorf("%s has lost the jump to it from %s", c, c.Parent)
	}
	return err
}

// Remove deletes the chain and the jumps to it, and succeeds if they are gone already.
func (c Chain) Remove() error {
	ipt, err := c.iptables()
	if err != nil {
		return err
	}
	defer lockFirewall(func() bool { return false })()
	parent, err := c.listParent(ipt)
	if err == nil {
		err = c.deleteJumps(ipt, c.countJumps(parent))
	}
	if err == nil {
		err = ipt.ClearAndDeleteChain(c.Table, c.Name)
	}
	return wrap(err, "remove %s", c)
}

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

// repair looks again after every change, since a caller that gave up on the lock may have made it too.
func (c Chain) repair() error {
	ipt, err := c.iptables()
	if err != nil {
		return err
	}
	failures := 0
	for pass := range maxRepairPasses {
		if pass > 1 { // two of us are undoing each other's work: fall out of step
			time.Sleep(rand.N(5 * time.Millisecond << pass))
		}
		refilled, err := c.repairRules(ipt)
		rejoined := false
		if err == nil {
			rejoined, err = c.repairJump(ipt)
		}
		if err != nil {
			failures++ // perhaps only because the other got there first
		}
		if failures == maxRepairFailures || (err == nil && !refilled && !rejoined) {
			return err
		}
	}
	return errors.New("another program keeps changing it; try again")
}

func (c Chain) repairRules(ipt *iptables.IPTables) (changed bool, err error) {
	if c.holdsRules(c.list(ipt)) {
		return false, nil
	}
	failpoint.Step("firewall.clear")
	if err := ipt.ClearChain(c.Table, c.Name); err != nil {
		return true, err
	}
	for _, r := range c.Rules {
		failpoint.Step("firewall.rule")
		if err := ipt.Append(c.Table, c.Name, c.spec(r)...); err != nil {
			return true, err
		}
	}
	return true, nil
}

// repairJump puts the jump as late as it can still be reached, so that the
// host's own rules and kube-proxy's are heard first.
func (c Chain) repairJump(ipt *iptables.IPTables) (changed bool, err error) {
	parent, err := c.listParent(ipt)
	if err != nil {
		return false, err
	}
	if jumps := c.countJumps(parent); jumps > 0 {
		return jumps > 1, c.deleteJumps(ipt, jumps-1)
	}
	failpoint.Step("firewall.jump")
	if end := slices.IndexFunc(parent, refusesEverything); end >= 0 {
		return true, ipt.Insert(c.Table, c.Parent, end+1, c.spec(c.jump())...)
	}
	return true, ipt.Append(c.Table, c.Parent, c.spec(c.jump())...)
}

// refusesEverything recognises the catch-all that ends many hosts' chains, as iptables -S prints it.
func refusesEverything(rule string) bool {
	matches, target, _ := strings.Cut(rule, " -j ")
	fields := strings.Fields(matches) // "-A", the chain, and any matches
	unconditional := len(fields) == 2 || (strings.Count(matches, " -m ") == 1 && slices.Equal(fields[2:4], []string{"-m", "comment"}))
	return unconditional && (target == "DROP" || strings.HasPrefix(target, "REJECT "))
}

func (c Chain) deleteJumps(ipt *iptables.IPTables, count int) error {
	for range count {
		if err := ipt.DeleteIfExists(c.Table, c.Parent, c.spec(c.jump())...); err != nil {
			return err
		}
	}
	return nil
}

// list returns no rules for a chain that cannot be listed: versions of iptables
// disagree on how to say that it does not exist.
func (c Chain) list(ipt *iptables.IPTables) []string {
	lines, _ := ipt.List(c.Table, c.Name)
	return onlyRules(lines)
}

func (c Chain) listParent(ipt *iptables.IPTables) ([]string, error) {
	lines, err := ipt.List(c.Table, c.Parent)
	return onlyRules(lines), err
}

func (c Chain) countJumps(parent []string) (count int) {
	for _, rule := range parent {
		if strings.Contains(rule, c.marker(c.jump())) {
			count++
		}
	}
	return count
}

func onlyRules(lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "-A ") })
}
