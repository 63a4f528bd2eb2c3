package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"bridge/internal/auth"
)

func passwdCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "passwd",
		Short: "Hash a password for the configuration",
		Long: "Print a salted hash for a user's password_hash. It serves every protocol, and SCRAM too.\n" +
			"The password is asked for on a terminal, and else is the first line of standard input.",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("passwd takes no arguments, which others could see; type the password, or pipe it in")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			hash, err := hashNewPassword(cmd)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), hash)
			return nil
		},
	}
}

func hashNewPassword(cmd *cobra.Command) (string, error) {
	password, err := readNewPassword(cmd)
	if err != nil {
		return "", err
	}
	if password == "" {
		return "", usagef("the password is empty; type it, or pipe it in")
	}
	return auth.HashPassword(password), nil
}

func readNewPassword(cmd *cobra.Command) (string, error) {
	fd, interactive := terminalOf(cmd.InOrStdin())
	if !interactive {
		return firstLine(cmd.InOrStdin())
	}
	password, err := askSecret(cmd, fd, "Password: ")
	if err != nil {
		return "", err
	}
	again, err := askSecret(cmd, fd, "Once more: ")
	if err == nil && again != password {
		err = errors.New("the two passwords differ")
	}
	return password, err
}

// askSecret reads a line from the terminal fd without showing it.
func askSecret(cmd *cobra.Command, fd int, prompt string) (string, error) {
	fmt.Fprint(cmd.ErrOrStderr(), prompt)
	text, err := term.ReadPassword(fd)
	fmt.Fprintln(cmd.ErrOrStderr())
	if err != nil {
		return "", fmt.Errorf("reading the password: %w", err)
	}
	return string(text), nil
}

// firstLine leaves out the line's end, and the byte-order mark that PowerShell pipes in.
func firstLine(r io.Reader) (string, error) {
	lines := bufio.NewScanner(r)
	lines.Scan()
	return strings.TrimPrefix(lines.Text(), "\uFEFF"), lines.Err()
}
