package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// execute runs a command line, or answers a shell's request to complete one.
func execute(root *cobra.Command, args []string) (err error) {
	if len(args) > 0 && (args[0] == cobra.ShellCompRequestCmd || args[0] == cobra.ShellCompNoDescRequestCmd) {
		args = withTwoDashes(args)
	} else if args, err = toCobraSyntax(root, args); err != nil {
		return usageError{err}
	}
	root.SetArgs(args)
	return root.Execute()
}

// withTwoDashes rewrites -json as --json, in a command line that is too unfinished for toCobraSyntax.
func withTwoDashes(args []string) (rewritten []string) {
	for _, arg := range args {
		if len(arg) > 2 && arg[0] == '-' && arg[1] != '-' {
			arg = "-" + arg
		}
		rewritten = append(rewritten, arg)
	}
	return rewritten
}

// toCobraSyntax rewrites a command line as COMMAND --FLAG=VALUE... -- OPERAND...
// Scripts use the syntax of Go's flag package, such as -json, which cobra does not accept.
func toCobraSyntax(root *cobra.Command, args []string) ([]string, error) {
	flags, args, err := cutFlags(root, args)
	switch {
	case len(args) == 0:
		return append(flags, "--"), err
	case args[0] == "help" && (len(args) == 1 || slices.Contains([]string{"help", "h"}, strings.TrimLeft(args[1], "-"))):
		return append(flags, "--help"), nil
	case args[0] == "help":
		args = []string{args[1], "--help"}
	}
	i := slices.IndexFunc(root.Commands(), func(c *cobra.Command) bool { return c.Name() == args[0] })
	if i < 0 {
		return nil, fmt.Errorf("there is no command %q", args[0])
	}
	var words, more []string // words are the command's name, then its operands
	for len(args) > 0 {
		words = append(words, args[0])
		more, args, err = cutFlags(root.Commands()[i], args[1:])
		flags = append(flags, more...)
	}
	return slices.Concat(words[:1], flags, []string{"--"}, words[1:]), err
}

// cutFlags splits args at the first operand, and rewrites each flag before it as --FLAG or --FLAG=VALUE.
// "--" makes the next word an operand. Everything after -h or --help is dropped.
func cutFlags(cmd *cobra.Command, args []string) (flags, rest []string, err error) {
	for ; len(args) > 0 && len(args[0]) > 1 && args[0][0] == '-'; args = args[1:] {
		word := strings.TrimPrefix(args[0][1:], "-")
		name, _, hasValue := strings.Cut(word, "=")
		switch flag := cmd.Flag(name); {
		case args[0] == "--":
			return flags, args[1:], nil
		case name == "h" || name == "help":
			return append(flags, "--help"), nil, nil
		case flag == nil:
			return nil, nil, fmt.Errorf("flag provided but not defined: %s", args[0])
		case hasValue || flag.NoOptDefVal != "": // the flag has its value, or is a boolean and needs none
		case len(args) == 1:
			return nil, nil, fmt.Errorf("flag needs an argument: %s", args[0])
		default:
			word, args = word+"="+args[1], args[1:]
		}
		flags = append(flags, "--"+word)
	}
	return flags, args, nil
}

// checkOperands checks the number of operands against cmd.Use, where brackets mark an optional operand.
func checkOperands(cmd *cobra.Command, operands []string) error {
	_, usage, _ := strings.Cut(cmd.Use, " ")
	most := len(strings.Fields(usage))
	if len(operands) > most || (len(operands) < most && !strings.HasPrefix(usage, "[")) {
		return usageError{fmt.Errorf("%s takes %s, but got %q", cmd.Name(), cmp.Or(usage, "no argument"), operands)}
	}
	return nil
}
