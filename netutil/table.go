package netutil

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// A Table is one iptables table on one back end.
type Table struct {
	IPv6    bool
	BackEnd string // "nft" or "legacy"
	Name    string
	Lines   []string // as iptables -S prints them

	unsuffixed bool // use "iptables": the host has no "iptables-nft" or "iptables-legacy"
	fromKernel bool // no iptables could list it
}

// Tables reads the filter, nat and mangle tables of both families, on both back ends.
// A table that no iptables can list is read from the kernel: see [Table.Listed].
func Tables() (tables []Table, err error) {
	for _, backEnd := range []string{"nft", "legacy"} {
		for _, ipv6 := range []bool{false, true} {
			for _, name := range []string{"filter", "nat", "mangle"} {
				table := Table{IPv6: ipv6, BackEnd: backEnd, Name: name}
				readErr := table.read()
				if readErr == nil && len(table.Lines) > 0 {
					tables = append(tables, table)
				} else if readErr != nil && !ipv6 && (backEnd == "legacy" || (name != "mangle" && backEnd == HostBackEnd())) {
					err = readErr // a legacy table is read only if it is loaded; a kernel may lack the others
				}
			}
		}
	}
	return tables, err
}

// Listed reports whether iptables listed the table. If not, its program is missing, or the host has written to it with nft.
// Lines then name the matches that they cannot describe, as "-m NAME"; on the legacy back end they hold only the chains.
func (t Table) Listed() bool { return !t.fromKernel }

// read tries the back end's own program, then the unsuffixed one. In a container either may be
// a wrapper for the host's, so only running it shows whether it works.
func (t *Table) read() error {
	if t.BackEnd == "legacy" && !t.Chain("", "").legacyTableLoaded() {
		return nil
	}
	err := t.list()
	if err != nil && backEndOf(Chain{IPv6: t.IPv6}.program()) == t.BackEnd {
		t.unsuffixed = true
		err = t.list()
	}
	switch {
	case err == nil:
		return nil
	case t.BackEnd == "nft":
		table, err := t.readNFTable()
		t.Lines, t.fromKernel = table.lines(), true
		return err
	case backEndOf(t.Program()) != "":
		return err
	}
	for _, name := range legacyChainNames(t.Chain("", "").readLegacyTable(), t.IPv6) {
		t.Lines = append(t.Lines, "-N "+name)
	}
	t.fromKernel = true
	return nil
}

func (t Table) readNFTable() (nftTable, error) {
	return readNFTable(t.IPv6, t.Name, func(nftChain) bool { return true })
}

func (t *Table) list() error {
	path, err := findProgram(t.Program())
	if err != nil {
		return err
	}
	output, err := exec.Command(path, "--wait", strconv.Itoa(xtablesWaitSeconds), "-t", t.Name, "-S").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s -t %s -S: %w: %.200s", t.Program(), t.Name, err, strings.TrimSpace(string(output)))
	}
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	// iptables 1.8.8 and later leave out the host's own base chains, and say so in a comment.
	admitsGaps := func(line string) bool { return strings.HasPrefix(line, "# ") && strings.Contains(line, "incompatible") }
	if slices.ContainsFunc(lines, admitsGaps) {
		return errors.New(t.Program() + " listed only part of the table " + t.Name)
	}
	t.Lines = lines
	return nil
}

// Edit applies commands, in the syntax of iptables -S, in one transaction.
// A table that is not [Table.Listed] takes only -D, -F and -X, and only on the nft back end.
func (t Table) Edit(commands []string) error {
	switch {
	case t.Listed():
		return editTable(t.Program(), t.Name, commands)
	case t.BackEnd == "legacy":
		return fmt.Errorf("%s %w", t.Program(), ErrNoIPTables)
	}
	table, err := t.readNFTable()
	if err != nil {
		return err
	}
	return table.edit(commands)
}

func editTable(program, table string, commands []string) error {
	// On a host that was switched by hand, iptables and iptables-restore may use different back ends.
	if !strings.Contains(program, "-") {
		if backEnd := backEndOf(program); backEnd != "" && backEnd != backEndOf(program+"-restore") {
			program += "-" + backEnd
		}
	}
	path, err := findProgram(program + "-restore")
	if err != nil {
		return err
	}
	cmd := exec.Command(path, "--noflush", "--wait", strconv.Itoa(xtablesWaitSeconds))
	cmd.Stdin = strings.NewReader("*" + table + "\n" + strings.Join(commands, "\n") + "\nCOMMIT\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s-restore, table %s: %w: %.200s", program, table, err, strings.TrimSpace(string(output)))
	}
	return nil
}

// Program is the command that edits the table.
func (t Table) Program() string { return t.Chain("", "").program() }

// Chain returns a chain of the table, without its rules.
func (t Table) Chain(parent, name string) Chain {
	c := Chain{IPv6: t.IPv6, Table: t.Name, Parent: parent, Name: name}
	if !t.unsuffixed {
		c.BackEnd = t.BackEnd
	}
	return c
}

// Chains lists the chains that are not built in.
func (t Table) Chains() (names []string) {
	for _, line := range t.Lines {
		if name, ok := strings.CutPrefix(line, "-N "); ok {
			names = append(names, name)
		}
	}
	return names
}

// Shadow returns the catch-all rule that keeps packets from reaching the jump to a chain, or "".
func (t Table) Shadow(c Chain) string {
	shadow := ""
	for _, line := range t.Lines {
		switch {
		case !strings.HasPrefix(line, "-A "+c.Parent+" "):
		case c.isJump(line) || line == "-A "+c.Parent+" -j "+c.Name: // nft saves no comments
			return shadow
		case shadow == "" && isCatchAllReject(line):
			shadow = line
		}
	}
	return ""
}

// HostBackEnd returns the back end of the host's own iptables, or "" if it has none.
func HostBackEnd() string { return backEndOf("iptables") }

func backEndOf(program string) string {
	path, err := findProgram(program)
	if err != nil {
		return ""
	}
	switch output, err := exec.Command(path, "--version").Output(); {
	case err != nil: // a wrapper for a program that the host lacks
		return ""
	case strings.Contains(string(output), "nf_tables"):
		return "nft"
	}
	return "legacy"
}
