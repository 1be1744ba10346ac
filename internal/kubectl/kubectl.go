// Package kubectl is the commands of kubectl weave. They read through package client, decide in package diagnose, and print.
package kubectl

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/tools/clientcmd"

	"weave-cni/internal/kubectl/client"
	"weave-cni/internal/version"
)

// Exit statuses.
const (
	exitOK          = 0
	exitFault       = 1 // the cluster has one, or a connection is denied
	exitUsage       = 2
	exitUnknown     = 3 // the command could not find out
	exitInterrupted = 130
)

// errFault fails a command that has already printed what is wrong.
var errFault = errors.New("a fault was found")

// A usageError is a mistake in the command line, such as the name of a pod that does not exist.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A faultError is errFault with a message.
type faultError struct{ error }

// A tool holds what all commands share.
type tool struct {
	genericiooptions.IOStreams
	kubeFlags *genericclioptions.ConfigFlags
	format    format
	timeout   time.Duration // for each node
	api       *client.Client
	progress  progress
}

// Run carries out a command line, and returns the exit status.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	t := &tool{IOStreams: streams, kubeFlags: genericclioptions.NewConfigFlags(true), progress: newProgress(streams.ErrOut)}
	root := t.rootCommand()
	if strings.HasPrefix(filepath.Base(args[0]), completionProgram) {
		args = append([]string{args[0], cobra.ShellCompRequestCmd}, args[1:]...)
	}
	root.SetArgs(args[1:])
	cmd, err := root.ExecuteContextC(ctx)
	_, isUsage := errors.AsType[usageError](err)
	_, isFault := errors.AsType[faultError](err)
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errFault):
		return exitFault
	case ctx.Err() != nil:
		t.progress.say("error: interrupted")
		return exitInterrupted
	case isUsage:
		t.progress.say("error: %v; see %s --help", err, cmd.CommandPath())
		return exitUsage
	}
	t.progress.say("error: %s", oneLine(err))
	if isFault {
		return exitFault
	}
	return exitUnknown
}

// oneLine joins errors, and says each thing once.
func oneLine(err error) string {
	lines := slices.Compact(strings.Split(err.Error(), "\n"))
	return strings.NewReplacer("\n"+client.ErrPermission.Error(), ",", "\n", "; ").Replace(strings.Join(lines, "\n"))
}

func (t *tool) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-weave",
		Short: "Operate weave-cni on a whole cluster",
		Long: `Operate weave-cni on a whole cluster, through the Kubernetes API alone.

The exit status is 0 if all is well, 1 if there is a fault or a connection is denied, 2 for a mistake in the
command line, and 3 if the command could not find out, as when the API is unreachable or a permission is missing.`,
		Example:     "  kubectl weave status\n  kubectl weave why -n shop web-0\n  kubectl weave doctor",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl weave"},
		Args:        refuseUnknownCommand,
		RunE:        func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		Version:     version.String(),

		SuggestionsMinimumDistance: 2,
		SilenceErrors:              true,
		SilenceUsage:               true,
	}
	root.AddCommand(t.statusCommand(), t.doctorCommand(), t.whyCommand(), t.checkCommand(), t.explainCommand(), t.deniedCommand(),
		t.ipsCommand(), t.bundleCommand(), t.installCommand(), t.migrateCommand(), t.uninstallCommand(),
		t.versionCommand(), t.optionsCommand())
	root.SetIn(t.In)
	root.SetOut(t.Out)
	root.SetErr(t.ErrOut)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	root.PersistentFlags().VarP(&t.format, "output", "o", "json, yaml or wide")
	t.kubeFlags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().VisitAll(func(f *pflag.Flag) { // kubectl weave options lists the rest
		f.Hidden = !slices.Contains([]string{"context", "kubeconfig", "namespace", "output"}, f.Name)
	})
	t.addCompletion(root)
	return root
}

func refuseUnknownCommand(root *cobra.Command, operands []string) error {
	if len(operands) == 0 {
		return nil
	}
	if similar := root.SuggestionsFor(operands[0]); len(similar) > 0 {
		return usagef("there is no command %q, but there is %s", operands[0], similar[0])
	}
	return usagef("there is no command %q", operands[0])
}

// operands checks their number. most is -1 for any.
func operands(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, given []string) error {
		if len(given) >= least && (most < 0 || len(given) <= most) {
			return nil
		}
		if _, usage, takesAny := strings.Cut(cmd.Use, " "); takesAny {
			return usagef("%s takes %s, but got %q", cmd.Name(), usage, given)
		}
		return usagef("%s takes no argument, but got %q", cmd.Name(), given)
	}
}

// onCluster completes a command that needs the API, and whose --timeout bounds the wait for each node.
func (t *tool) onCluster(cmd *cobra.Command, timeout time.Duration, run func(ctx context.Context, operands []string) error) *cobra.Command {
	given := cmd.Flags().Duration("timeout", timeout, "how long to wait for each node")
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		t.timeout = *given
		if t.timeout <= 0 {
			return usagef("--timeout must be more than 0, like 30s")
		}
		if err := t.connect(); err != nil {
			return err
		}
		return run(cmd.Context(), operands)
	}
	return cmd
}

func (t *tool) connect() error {
	loader := t.kubeFlags.ToRawKubeConfigLoader()
	config, err := loader.ClientConfig()
	if err != nil {
		return usagef("read the kubeconfig: %w", err)
	}
	// With no kubeconfig at all, client-go falls back to this address.
	if raw, _ := loader.RawConfig(); len(raw.Clusters) == 0 && config.Host == clientcmd.ClusterDefaults.Server {
		return usagef("there is no kubeconfig; set KUBECONFIG, or give --kubeconfig")
	}
	t.api, err = client.New(config)
	return err
}

// namespace returns that of -n, or else the context's.
func (t *tool) namespace() string {
	name, _, _ := t.kubeFlags.ToRawKubeConfigLoader().Namespace() // connect has read the kubeconfig
	return cleanName(name)
}

// givenNamespace returns that of -n, or "".
func (t *tool) givenNamespace() string { return cleanName(*t.kubeFlags.Namespace) }

// cleanName takes a name as people type it: those of Kubernetes have neither capitals nor spaces.
func cleanName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func (t *tool) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this program's version; status has the agents'",
		Args:  operands(0, 0),
		RunE: func(*cobra.Command, []string) error {
			return t.print(map[string]string{"version": version.String()}, func(s *screen) { s.line("kubectl-weave %s", version.String()) })
		},
	}
}

func (t *tool) optionsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "options",
		Short: "List kubectl's flags, which every command takes",
		Args:  operands(0, 0),
		Run: func(cmd *cobra.Command, _ []string) {
			flags := cmd.Root().PersistentFlags()
			flags.VisitAll(func(f *pflag.Flag) { f.Hidden = false })
			cmd.Print(flags.FlagUsages())
		},
	}
}
