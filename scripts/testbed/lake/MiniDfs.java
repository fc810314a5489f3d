import java.io.File;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** A name node and a data node, set up by the XML files on the class path. The arguments are a folder and a port. */
public class MiniDfs {
    public static void main(String[] arguments) throws Exception {
        File folder = new File(arguments[0]);
        boolean isNew = !folder.exists();
        var builder = new MiniDFSCluster.Builder(new HdfsConfiguration(), folder).format(isNew);
        var cluster = builder.nameNodePort(Integer.parseInt(arguments[1])).build();
        cluster.waitActive();
        if (isNew) {
            cluster.getFileSystem().mkdirs(new Path("/open"));
            cluster.getFileSystem().setPermission(new Path("/open"), new FsPermission((short) 0777));
        }
        System.out.println("HDFS is ready");
        Thread.currentThread().join();
    }
}
