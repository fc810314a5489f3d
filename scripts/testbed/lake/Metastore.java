import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.conf.MetastoreConf;
import org.apache.hadoop.hive.metastore.security.HadoopThriftAuthBridge;

/** A metastore on the port that is given, set up by the XML files on the class path. It makes its own database. */
public class Metastore {
    public static void main(String[] arguments) throws Throwable {
        var settings = MetastoreConf.newMetastoreConf();
        MetastoreConf.setBoolVar(settings, MetastoreConf.ConfVars.AUTO_CREATE_ALL, true);
        settings.unset("metastore.thrift.uris");
        HiveMetaStore.startMetaStore(Integer.parseInt(arguments[0]), HadoopThriftAuthBridge.getBridge(), settings);
    }
}
