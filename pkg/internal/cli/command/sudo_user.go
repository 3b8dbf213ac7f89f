package command

import (
	"os"
	"os/user"
	"strconv"

	"github.com/weirproject/weir/pkg/internal/host/workspace/checkout"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// sudoUser returns the user for whom sudo runs this program as root, or nil.
func sudoUser() *checkout.User {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	if os.Geteuid() != 0 || uidErr != nil || gidErr != nil || uid <= 0 || gid < 0 {
		return nil
	}
	u := &checkout.User{Owner: tree.Owner{UID: uid, GID: gid}, Name: os.Getenv("SUDO_USER"), Home: os.Getenv("SUDO_HOME")}
	account, err := user.LookupId(strconv.Itoa(uid))
	if err != nil { // an account from a directory service
		return u
	}
	if u.Home == "" {
		u.Home = account.HomeDir
	}
	groups, _ := account.GroupIds()
	for _, text := range groups {
		if id, err := strconv.ParseUint(text, 10, 32); err == nil {
			u.Groups = append(u.Groups, uint32(id))
		}
	}
	return u
}
