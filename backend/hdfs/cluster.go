package hdfs

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"
)

// cluster is what tierd takes from a Hadoop configuration.
type cluster struct {
	name     string
	client   hdfs.ClientOptions
	kerberos bool
	// protectedRPC is set where the cluster wants more than authentication.
	protectedRPC bool
	// replication and blockSize are 0 for the NameNode's defaults.
	replication int
	blockSize   int64
	umask       fs.FileMode
}

func resolve(opt Options) (cluster, error) {
	c, err := loadConf(cmp.Or(opt.ConfDir, os.Getenv("HADOOP_CONF_DIR")), opt.Conf)
	if err != nil {
		return cluster{}, err
	}
	levels := []string{"authentication", "integrity", "privacy"}
	rpc := c.oneOf("hadoop.rpc.protection", levels...)
	cl := cluster{
		name:        opt.NameService,
		kerberos:    c.oneOf("hadoop.security.authentication", "simple", "kerberos") == "kerberos",
		replication: int(c.size("dfs.replication")),
		blockSize:   c.size("dfs.blocksize", "dfs.block.size"),
		umask:       c.umask(),
	}
	if cl.name == "" {
		cl.name = c.defaultFS()
	}
	cl.protectedRPC = cl.kerberos && (strings.Contains(rpc, "privacy") || strings.Contains(rpc, "integrity"))
	clean := hadoopconf.HadoopConf{
		"dfs.client.use.datanode.hostname": c.oneOf("dfs.client.use.datanode.hostname", "true", "false"),
		"dfs.encrypt.data.transfer":        c.oneOf("dfs.encrypt.data.transfer", "true", "false"),
	}
	if cl.kerberos { // Hadoop too ignores these without it.
		clean["dfs.data.transfer.protection"] = c.oneOf("dfs.data.transfer.protection", levels...)
		clean["dfs.namenode.kerberos.principal"] = c.get("dfs.namenode.kerberos.principal."+cl.name, "dfs.namenode.kerberos.principal")
	}
	cl.client = hdfs.ClientOptionsFromConf(clean)
	cl.client.Addresses = c.nameNodes(cl.name)
	cl.client.User = cmp.Or(opt.User, os.Getenv("HADOOP_USER_NAME"), systemUser())
	if len(c.errs) > 0 {
		return cluster{}, errors.Join(c.errs...)
	}
	return cl, cl.checkIdentity(opt)
}

func (cl cluster) checkIdentity(opt Options) error {
	switch {
	case cl.kerberos && (opt.Principal == "" || opt.Keytab == ""):
		return errors.New("the cluster uses Kerberos; set hdfs.kerberos.principal and hdfs.kerberos.keytab")
	case cl.kerberos && cl.client.KerberosServicePrincipleName == "":
		return errors.New("the cluster uses Kerberos, but its configuration lacks dfs.namenode.kerberos.principal")
	case cl.kerberos && opt.User != "":
		return errors.New("hdfs.user has no effect with Kerberos, where the principal is the user; remove it")
	case !cl.kerberos && (opt.Principal != "" || opt.Keytab != ""):
		return errors.New("hdfs.kerberos.* is set, but hadoop.security.authentication is not kerberos; check hdfs.conf.dir")
	case !cl.kerberos && cl.client.User == "":
		return errors.New("this process's user has no name; set hdfs.user")
	}
	return nil
}

func (c *conf) defaultFS() string {
	value := c.get("fs.defaultFS", "fs.default.name")
	u, err := url.Parse(value)
	if err != nil || u.Scheme != "hdfs" || u.Host == "" {
		c.failf("the URL names no cluster, and fs.defaultFS is %q, where tierd takes only hdfs:// (no viewfs); write hdfs://nameservice/path", value)
		return ""
	}
	return u.Host
}

// nameNodes returns the addresses of a name service, or name itself if it is a host.
func (c *conf) nameNodes(name string) []string {
	var keys []string
	for _, id := range c.list("dfs.ha.namenodes." + name) {
		keys = append(keys, "dfs.namenode.rpc-address."+name+"."+id)
	}
	if keys == nil && slices.Contains(c.list("dfs.nameservices"), name) {
		keys = []string{"dfs.namenode.rpc-address." + name}
	}
	if keys == nil {
		for key := range c.values {
			if strings.HasPrefix(key, "fs.viewfs.mounttable."+name+".") {
				c.failf("%s is a viewfs mount table, which tierd does not follow; name the name service behind it", name)
				break
			}
		}
		return []string{withPort(name)}
	}
	var addresses []string
	for _, key := range keys {
		address := c.get(key)
		if address == "" {
			c.failf("name service %s lacks %s", name, key)
		}
		addresses = append(addresses, withPort(strings.TrimPrefix(address, "hdfs://")))
	}
	return addresses
}

func withPort(host string) string {
	if _, _, err := net.SplitHostPort(host); err != nil {
		return host + ":8020"
	}
	return host
}

// size reads a positive number with Hadoop's binary suffixes, or 0 for none.
func (c *conf) size(keys ...string) int64 {
	value := strings.ToLower(c.get(keys...))
	if value == "" {
		return 0
	}
	digits, shift := value, 10*(strings.IndexByte("kmgt", value[len(value)-1])+1)
	if shift > 0 {
		digits = value[:len(value)-1]
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || n <= 0 || n > math.MaxInt64>>shift {
		c.failf("%s is %q, which is not a positive number such as 3 or 128m", keys[0], value)
	}
	return n << shift
}

func (c *conf) umask() fs.FileMode {
	value := cmp.Or(c.get("fs.permissions.umask-mode"), "022")
	n, err := strconv.ParseUint(value, 8, 9)
	if err != nil {
		c.failf("fs.permissions.umask-mode is %q; give it in octal with hdfs.conf.fs.permissions.umask-mode", value)
	}
	return fs.FileMode(n)
}
