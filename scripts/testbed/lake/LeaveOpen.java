import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;

/** Opens a file of HDFS for writing and dies, so that its lease stays. */
public class LeaveOpen {
    public static void main(String[] arguments) throws Exception {
        var file = new Path(arguments[0]);
        file.getFileSystem(new Configuration()).append(file).hflush();
        Runtime.getRuntime().halt(0);
    }
}
