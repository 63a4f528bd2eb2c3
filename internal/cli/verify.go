package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"bridge/internal/config"
	"bridge/store"
)

// A verdict is store.Report as scripts get it.
type verdict struct {
	File     string   `json:"file"`
	Messages int64    `json:"messages"`
	Bytes    int64    `json:"bytes"`
	Records  int64    `json:"records"`
	Damage   []string `json:"damage"`
}

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [DATA_DIR|BACKUP]",
		Short: "Check every record in a backup, or in a stopped broker's store",
		Long: "Check every record in a backup, or in the store of a data folder, by default the configuration's.\n" +
			"That folder's broker must be stopped. It changes nothing, and exits with 1 if anything is damaged.",
		Args: cobra.MaximumNArgs(1),
	}
	file := configFlag(cmd)
	salvage := cmd.Flags().String("salvage", "", "copy what is whole into the new data folder `DIR`")
	asJSON := cmd.Flags().Bool("json", false, jsonUsage)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			c, err := loadConfig(*file)
			if err != nil {
				return err
			}
			args = []string{c.DataDir}
		}
		report, err := examine(args[0], *salvage)
		if err != nil {
			return err
		}
		v := verdict(report)
		v.Damage = append([]string{}, v.Damage...)
		if err := printAnswer(cmd, *asJSON, v, func(w io.Writer) { v.write(w, *salvage) }); err != nil {
			return err
		}
		if len(v.Damage) > 0 && *salvage == "" {
			return fmt.Errorf("%s is damaged; --salvage DIR copies out what is whole", v.File)
		}
		return nil
	}
	return cmd
}

// examine reads a data folder or a backup, and copies what is whole to salvage unless that is "".
func examine(path, salvage string) (store.Report, error) {
	read := store.Verify
	if salvage != "" {
		read = func(dir string) (store.Report, error) { return store.Salvage(dir, config.StoreDir(salvage)) }
	}
	dir, cleanUp, err := storeOf(path)
	if err != nil {
		return store.Report{}, err
	}
	defer cleanUp()
	report, err := read(dir)
	if dir != config.StoreDir(path) {
		report.File = path
	}
	return report, err
}

// storeOf returns the folder of the store in a data folder, or lends one to a backup, which is a store's file alone.
func storeOf(path string) (dir string, cleanUp func(), err error) {
	info, err := os.Stat(path)
	if err != nil || info.IsDir() {
		return config.StoreDir(path), func() {}, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", nil, err
	}
	if dir, err = os.MkdirTemp("", "bridge-backup-"); err != nil {
		return "", nil, err
	}
	if err := os.Symlink(path, filepath.Join(dir, store.FileName)); err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	return dir, func() { _ = os.RemoveAll(dir) }, nil
}

func (v verdict) write(w io.Writer, salvage string) {
	for _, damage := range v.Damage {
		fmt.Fprintln(w, "damage:", printable(damage))
	}
	fmt.Fprintf(w, "Whole in %s: %s (%s) and %s.\n",
		v.File, counted(v.Messages, "message"), roundedSize(v.Bytes), counted(v.Records, "other record"))
	if salvage != "" {
		fmt.Fprintf(w, "Copied them to %s. Make that the broker's data_dir.\n", salvage)
	}
}
