package netutil

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/coreos/go-iptables/iptables"
)

const (
	xtablesWaitSeconds = 5
	systemPath         = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// ErrNoIPTables is returned, wrapped, when iptables or ip6tables is not installed.
var ErrNoIPTables = errors.New("is not installed")

// A Chain is an iptables chain of ours, and the one jump to it from a built-in chain.
// Its rules are recognised by their comments, so a rule that changes needs a new comment, or its chain a new Name.
type Chain struct {
	IPv6   bool
	Table  string
	Parent string
	Name   string
	Rules  []Rule
	// BackEnd is "nft" or "legacy", or empty for that of the host's own iptables.
	BackEnd string
}

// A Rule is the arguments of one iptables rule, and its comment. No comment in a chain may be a prefix of another.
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

// matchesRules reports whether the listed rules, in any encoding, are exactly the chain's.
func (c Chain) matchesRules(listed []string) bool {
	return slices.EqualFunc(listed, c.Rules, func(text string, r Rule) bool { return strings.Contains(text, c.marker(r)) })
}

// Available fails if the programs that would repair the chain are not installed.
func (c Chain) Available() error {
	_, err := findProgram(c.program())
	if err == nil {
		_, err = findProgram(c.program() + "-restore")
	}
	return err
}

// findProgram looks in PATH, then in the usual places: a runtime's PATH may be unset, or have no sbin.
func findProgram(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	for dir := range strings.SplitSeq(systemPath, ":") {
		if path, err := exec.LookPath(dir + "/" + name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s %w", name, ErrNoIPTables)
}

func (c Chain) onNFTables() bool {
	return c.BackEnd == "nft" || (c.BackEnd == "" && backEndOf(c.program()) == "nft")
}

func (c Chain) iptables() (*iptables.IPTables, error) {
	path, err := findProgram(c.program())
	if err != nil {
		return nil, err
	}
	return iptables.New(iptables.Path(path), iptables.Timeout(xtablesWaitSeconds))
}

// Check says what is wrong with the chain. [MissingChains] is much faster, but gives no reason,
// and also returns a chain that works but is no longer as iptables wrote it.
func (c Chain) Check() error {
	if c.onNFTables() {
		return c.checkInNFTables()
	}
	ipt, err := c.iptables()
	if err != nil {
		return err
	}
	rules, parent, err := c.list(ipt)
	if !c.matchesRules(rules) {
		return c.lostRules()
	}
	if err == nil && c.countJumps(parent) == 0 {
		return c.lostJump(c.Parent)
	}
	return err
}

func (c Chain) lostRules() error { return fmt.Errorf("%s has lost its rules", c) }

func (c Chain) lostJump(parent string) error {
	return fmt.Errorf("%s has lost the jump to it from %s", c, parent)
}

// Remove deletes the chain and the jumps to it, and succeeds if they are gone already.
func (c Chain) Remove() error {
	remove := c.removeFromLegacy
	if c.onNFTables() {
		remove = c.removeFromNFTables
	}
	defer lockFirewall(func() bool { return false })()
	err := remove()
	if err != nil { // a caller that timed out on the lock may have been first
		err = remove()
	}
	return wrap(err, "remove %s", c)
}

func (c Chain) removeFromLegacy() error {
	ipt, err := c.iptables()
	if err != nil {
		return err
	}
	parent, err := ipt.List(c.Table, c.Parent)
	for jumps := c.countJumps(parent); jumps > 0 && err == nil; jumps-- {
		err = ipt.DeleteIfExists(c.Table, c.Parent, c.spec(c.jump())...)
	}
	if err == nil {
		err = ipt.ClearAndDeleteChain(c.Table, c.Name)
	}
	return err
}

// list returns the rules that the chain and its parent have now. A chain that cannot be
// listed counts as empty: versions of iptables disagree on how to say that it does not exist.
func (c Chain) list(ipt *iptables.IPTables) (rules, parent []string, err error) {
	notRule := func(line string) bool { return !strings.HasPrefix(line, "-A ") }
	rules, _ = ipt.List(c.Table, c.Name)
	parent, err = ipt.List(c.Table, c.Parent)
	return slices.DeleteFunc(rules, notRule), slices.DeleteFunc(parent, notRule), err
}

func (c Chain) isJump(rule string) bool { return strings.Contains(rule, c.marker(c.jump())) }

func (c Chain) countJumps(parent []string) (count int) {
	for _, rule := range parent {
		if c.isJump(rule) {
			count++
		}
	}
	return count
}
