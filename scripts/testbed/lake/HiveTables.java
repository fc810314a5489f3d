import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.*;
import org.apache.hadoop.hive.metastore.HiveMetaStoreClient;
import org.apache.hadoop.hive.metastore.api.FieldSchema;
import org.apache.hadoop.hive.metastore.conf.MetastoreConf;

/** Prints all tables of the metastore as Hive's own client sees them, as JSON on the last line. */
public class HiveTables {
    public static void main(String[] arguments) throws Exception {
        var client = new HiveMetaStoreClient(MetastoreConf.newMetastoreConf());
        var tables = new TreeMap<String, Object>();
        for (String database : client.getAllDatabases()) {
            for (String name : client.getAllTables(database)) {
                var table = client.getTable(database, name);
                var partitions = new ArrayList<Object>();
                if (table.getPartitionKeysSize() > 0) {
                    for (var partition : client.listPartitions(database, name, (short) -1)) {
                        var storage = partition.getSd();
                        partitions.add(Map.of(
                            "values", partition.getValues(), "location", storage.getLocation(), "columns", pairs(storage.getCols())));
                    }
                }
                tables.put(database + "." + name, Map.of(
                    "type", table.getTableType(),
                    "location", table.getSd().getLocation(),
                    "serde", table.getSd().getSerdeInfo().getSerializationLib(),
                    "parameters", table.getParameters(),
                    "columns", pairs(table.getSd().getCols()),
                    "partition_keys", pairs(table.getPartitionKeys()),
                    "partitions", partitions));
            }
        }
        System.out.println("\n" + new ObjectMapper().writeValueAsString(tables));
        Runtime.getRuntime().halt(0);
    }

    static List<List<String>> pairs(List<FieldSchema> columns) {
        return columns.stream().map(column -> List.of(column.getName(), column.getType())).toList();
    }
}
