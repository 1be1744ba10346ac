// Package cli is the operator's tool: what the binary is under any name but a plugin's.
package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
	"weave-cni/internal/usertext"
)

// Exit statuses.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// errReported fails a command that has already said why.
var errReported = errors.New("failed")

// A usageError is a mistake in the command line.
type usageError struct{ error }

type command struct {
	name, summary string
	// operands is for the usage line: a word for each, in brackets if it may be left out.
	operands string
	help     string // after the usage line
	// setUp declares the command's own flags, and returns what runs it.
	setUp func(*flag.FlagSet) func(*invocation) error
}

// commands is a function, so that a plugin's start pays nothing for it.
func commands() []command {
	return []command{installCommand(), uninstallCommand(), doctorCommand(), statusCommand(), psCommand(), explainCommand(), reportCommand(), versionCommand()}
}

type invocation struct {
	cniconf.Dirs
	program        string
	json           bool
	operands       []string
	stdout, stderr io.Writer
}

// Run carries out a command line, and returns the exit status.
func Run(args []string, stdout, stderr io.Writer) int {
	in := &invocation{program: args[0], stdout: stdout, stderr: stderr, Dirs: cniconf.Dirs{Bin: cniconf.DefaultBinDir, Conf: cniconf.DefaultConfDir}}
	run, err := in.parse(args[1:])
	if err != nil {
		err = usageError{err}
	} else if err = run(in); err == nil {
		return exitOK
	}
	if _, mistake := errors.AsType[usageError](err); mistake {
		in.complain(fmt.Errorf("%w; see %s --help", err, in.program))
		return exitUsage
	}
	if !errors.Is(err, errReported) {
		in.complain(err)
	}
	return exitFailure
}

// parse takes the common flags before or after the command's name.
func (in *invocation) parse(args []string) (func(*invocation) error, error) {
	flags := in.commonFlags()
	err := flags.Parse(args)
	args = flags.Args()
	if len(args) > 1 && args[0] == "help" {
		args = []string{args[1], "--help"}
	}
	switch {
	case errors.Is(err, flag.ErrHelp) || slices.Equal(args, []string{"help"}):
		return (*invocation).overview, nil
	case err != nil:
		return nil, err
	case len(args) == 0:
		return nil, errors.New("name a command: install, uninstall, doctor, status, ps, explain, report or version")
	}
	i := slices.IndexFunc(commands(), func(c command) bool { return c.name == args[0] })
	if i < 0 {
		return nil, fmt.Errorf("there is no command %q", args[0])
	}
	c, flags := commands()[i], in.commonFlags()
	run := c.setUp(flags)
	// Flags may come between and after the operands.
	for err = flags.Parse(args[1:]); err == nil && flags.NArg() > 0; err = flags.Parse(flags.Args()[1:]) {
		in.operands = append(in.operands, flags.Arg(0))
	}
	switch most := len(strings.Fields(c.operands)); {
	case errors.Is(err, flag.ErrHelp):
		return func(in *invocation) error { return in.usage(c, flags) }, nil
	case err != nil:
		return nil, err
	case len(in.operands) > most || (len(in.operands) < most && !strings.HasPrefix(c.operands, "[")):
		return nil, fmt.Errorf("%s takes %s, but got %q", c.name, cmp.Or(c.operands, "no argument"), in.operands)
	}
	return run, nil
}

func (in *invocation) commonFlags() *flag.FlagSet {
	flags := flag.NewFlagSet("weave", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	directory := func(into *string) func(string) error {
		return func(path string) (err error) {
			if path == "" {
				return errors.New("it must name a directory")
			}
			*into, err = filepath.Abs(path)
			return err
		}
	}
	flags.Func("bin-dir", "the runtime's plugin `DIR` (default "+cniconf.DefaultBinDir+")", directory(&in.Bin))
	flags.Func("conf-dir", "the runtime's configuration `DIR` (default "+cniconf.DefaultConfDir+")", directory(&in.Conf))
	flags.BoolVar(&in.json, "json", in.json, "print JSON")
	flags.Bool("local", false, "ignored; every command is local")
	return flags
}

func (in *invocation) overview() error {
	text := "Usage: weave COMMAND [FLAGS]\n\nInstalls and looks after the weave-net CNI plugin on this node.\n\nCommands:\n"
	for _, c := range commands() {
		text += fmt.Sprintf("  %-10s %s\n", c.name, c.summary)
	}
	_, err := io.WriteString(in.stdout, text+`
Examples:
  weave install
  weave doctor
  weave install --help

The exit status is 0 for success, 1 for failure and 2 for a mistake in the command line.
`)
	return err
}

func (in *invocation) usage(c command, flags *flag.FlagSet) error {
	text := fmt.Sprintf("Usage: weave %s [FLAGS]\n\n%s.\n%s\nFlags:\n", strings.TrimSpace(c.name+" "+c.operands), c.summary, c.help)
	flags.VisitAll(func(f *flag.Flag) {
		value, usage := flag.UnquoteUsage(f)
		text += fmt.Sprintf("  --%-14s %s\n", strings.TrimSpace(f.Name+" "+value), usage)
	})
	_, err := io.WriteString(in.stdout, text)
	return err
}

func (in *invocation) withInventory(use func(*inventory.Inventory) error) error {
	if os.Geteuid() != 0 {
		return errors.New("this needs root; run it again with sudo")
	}
	host, err := node.Open()
	if err != nil {
		return err
	}
	defer host.Close()
	inv, err := inventory.Take(host, in.Dirs)
	if err != nil {
		return err
	}
	return use(inv)
}

// say prints a line. Names in it come from files and from pods, so it is made safe for a terminal.
func (in *invocation) say(format string, args ...any) {
	printLine(in.stdout, fmt.Sprintf(format, args...))
}

func (in *invocation) sayAll(lines []string) {
	for _, line := range lines {
		printLine(in.stdout, line)
	}
}

func (in *invocation) complain(err error) {
	printLine(in.stderr, "weave: "+strings.ReplaceAll(err.Error(), "\n", "; "))
}

func printLine(w io.Writer, line string) {
	const limit = 4096
	_, _ = fmt.Fprintln(w, usertext.Printable(line, limit)) // there is nowhere left to report that this failed
}

func (in *invocation) printJSON(value any) error {
	encoder := json.NewEncoder(in.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
