// Package cli is the operator's tool, which the binary runs unless it is called by a plugin's name.
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/install"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
)

// Exit statuses.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// errReported fails a command that has already printed the reason.
var errReported = errors.New("failed")

// A usageError is a mistake in the command line.
type usageError struct{ error }

// A tool holds the flags and output streams that all commands share.
type tool struct {
	given          cniconf.Dirs // by flags; either may be empty
	program        string       // argv[0]
	json           bool
	stdout, stderr io.Writer
}

// Run carries out a command line, and returns the exit status.
func Run(args []string, stdout, stderr io.Writer) int {
	t := &tool{program: args[0], stdout: stdout, stderr: stderr}
	return t.exitStatus(execute(t.rootCommand(), args[1:]))
}

func (t *tool) exitStatus(err error) int {
	if err == nil {
		return exitOK
	}
	if _, isUsage := errors.AsType[usageError](err); isUsage {
		t.printError(fmt.Errorf("%w; see %s --help", err, t.program))
		return exitUsage
	}
	if !errors.Is(err, errReported) {
		t.printError(err)
	}
	return exitFailure
}

// rootCommand builds the commands on demand. Building them in package variables would slow every start of the plugin.
func (t *tool) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:     "weave COMMAND",
		Short:   "Install and inspect the weave-net CNI plugin on this node",
		Long:    "The exit status is 0 for success, 1 for failure and 2 for a mistake in the command line.",
		Example: "weave install\nweave doctor\nweave install --help",
		RunE: func(*cobra.Command, []string) error {
			return usageError{errors.New("name a command: install, uninstall, doctor, status, ps, explain, report, version or completion")}
		},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(t.installCommand(), t.uninstallCommand(), t.doctorCommand(), t.statusCommand(), t.psCommand(),
		t.explainCommand(), t.reportCommand(), t.versionCommand(), t.completionCommand())
	for _, cmd := range root.Commands() {
		cmd.Args = checkOperands
	}
	root.SetOut(t.stdout)
	root.SetErr(t.stderr)
	root.SetHelpFunc(printHelp)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)

	directoryFlag(root, &t.given.Bin, "bin-dir", cniconf.DefaultBinDir, "the runtime's plugin `DIR`")
	directoryFlag(root, &t.given.Conf, "conf-dir", cniconf.DefaultConfDir, "the runtime's configuration `DIR`")
	root.PersistentFlags().BoolVar(&t.json, "json", false, "print JSON")
	root.PersistentFlags().Bool("local", false, "ignored; every command is local")
	root.PersistentFlags().BoolP("help", "h", false, "print this help")
	return root
}

func directoryFlag(root *cobra.Command, dir *string, name, byDefault, usage string) {
	usage += " (default: as installed, or the runtime's, or " + byDefault + ")"
	root.PersistentFlags().Func(name, usage, func(path string) (err error) {
		if path == "" {
			return errors.New("it must name a directory")
		}
		*dir, err = filepath.Abs(path)
		return err
	})
	_ = root.MarkPersistentFlagDirname(name) // fails only for an undeclared flag
}

// withInventory makes a command's RunE from a function that needs the node's inventory.
func (t *tool) withInventory(run func(*inventory.Inventory) error) func(*cobra.Command, []string) error {
	return func(*cobra.Command, []string) error {
		if os.Geteuid() != 0 {
			return errors.New("this needs root; run it again with sudo")
		}
		host, err := node.Open()
		if err != nil {
			return err
		}
		defer host.Close()
		inv, err := inventory.Take(host, install.FindDirs(t.given, inventory.FindRuntimes(host.ID())))
		if err != nil {
			return err
		}
		return run(inv)
	}
}
