package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"weave-cni/internal/usertext"
)

// printLines makes each line safe for a terminal, since names in it come from files and from pods.
func printLines(w io.Writer, lines ...string) {
	const maxLength = 4096
	for _, line := range lines {
		_, _ = fmt.Fprintln(w, usertext.Printable(line, maxLength)) // there is nowhere left to report a failure
	}
}

func (t *tool) printf(format string, args ...any) { printLines(t.stdout, fmt.Sprintf(format, args...)) }

func (t *tool) printError(err error) {
	printLines(t.stderr, "weave: "+strings.ReplaceAll(err.Error(), "\n", "; "))
}

func (t *tool) printJSON(value any) error {
	encoder := json.NewEncoder(t.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printHelp avoids cobra's templates: with text/template the linker keeps every unused method, and the plugin grows.
func printHelp(cmd *cobra.Command, _ []string) {
	usage := strings.TrimSuffix(cmd.UseLine(), " [flags]")
	cmd.Printf("Usage: %s [FLAGS]\n\n%s\n", usage, strings.TrimSpace(cmd.Short+".\n\n"+cmd.Long))
	if cmd.HasSubCommands() {
		cmd.Println("\nCommands:")
	}
	for _, sub := range cmd.Commands() {
		cmd.Printf("  %-10s %s\n", sub.Name(), sub.Short)
	}
	cmd.Printf("\nExamples:\n  %s\n\nFlags:\n%s", strings.ReplaceAll(cmd.Example, "\n", "\n  "), cmd.Flags().FlagUsages())
}
